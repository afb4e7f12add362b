import glob
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from parts import in_one_process, saved
from pronk.launch.cli.main import run
from pronk.policy.checkpoint import load_checkpoint
from running import Command, pronk, summary

EXAMPLES = Path(__file__).parents[2] / "examples"


def last_number(script):
    said = Command(f"{EXAMPLES}/{script}", program=[sys.executable]).finish()
    return float(said.split()[-1])


def test_a_short_version_of_the_dispatching_guide(capfd, monkeypatch):
    monkeypatch.setattr("pronk.launch.cli.check._SECONDS", 0.2)
    shutil.copy(EXAMPLES / "dispatch.py", ".")
    script = re.search(
        r"(?s)```sh\n(.*?)```", (EXAMPLES.parent / "docs/structures.md").read_text()
    )[1]
    for line in re.sub(
        r"--episodes \d+", "--episodes 5", script.replace("200k", "1k")
    ).splitlines():
        assert run(line.split()[1:]) == 0
    assert "The network scores the rows of orders" in capfd.readouterr().out


def test_a_short_version_of_the_experiment_in_the_docs(capfd):
    shutil.copy(EXAMPLES / "own_environment.py", ".")
    Path("market.toml").write_text((EXAMPLES / "market.toml").read_text().replace("30k", "2048"))
    page = (EXAMPLES.parent / "docs" / "experiments.md").read_text()
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    script = re.sub(r"--trials \d+", "--trials 2", script)
    script = re.sub(r"--seeds \d+", "--seeds 2", script)
    for line in script.splitlines():
        program, *words = (x for word in shlex.split(line) for x in glob.glob(word) or [word])
        assert program == "pronk" and run(words) == 0, line
    said, result = capfd.readouterr().out, summary("runs/final/seed-1")
    assert "Best: --learning-rate" in said and "on average: profit" in said
    assert "own_environment:follow_the_news: the paired difference is" in said
    assert result["steps_per_second"] > 0 and "episode/profit" in result
    trials = json.loads(Path("runs/sweep/sweep.json").read_text())["trials"]
    assert [x["score"] for x in trials] == [
        summary(x["runs"][0])["best_eval_return"] for x in trials
    ]
    best = load_checkpoint("runs/final/seed-1", best=True)
    assert best.settings.gamma == trials[0]["settings"]["gamma"]
    low, high = result["best_eval_interval"]
    assert low <= result["best_eval_return"] <= high
    assert "Evaluation against steps" in Path("runs/sweep/report.html").read_text()
    assert (
        Path("runs/policy.onnx").exists() and len(Path("runs/test.csv").read_text().split()) == 801
    )


def test_a_person_can_play_connect_four():
    folder = saved(in_one_process("classic/connect_four-v3", steps=1, batch_steps=64))
    typed = "9\nleft\n" + "".join(f"{column}\n" * 6 for column in range(1, 8))
    command = [sys.executable, EXAMPLES / "play_connect_four.py", folder]
    said = subprocess.check_output(command, input=typed, text=True)
    assert "Type one of 1, 2" in said and said.endswith(("win.\n", "wins.\n", "draw.\n"))


@pytest.mark.slow
def test_own_environment_with_memory():
    assert last_number("own_environment.py") > 15


@pytest.mark.slow
def test_own_loss_keeps_the_policy_near_the_saved_one():
    assert last_number("own_loss.py") > 60


@pytest.mark.slow
def test_own_network_and_its_export_in_use(monkeypatch):
    assert last_number("own_network.py") >= 150
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))
    assert "agreed" in pronk(f"export {next(Path('runs').iterdir())} --onnx policy.onnx")
    assert last_number("use_exported_policy.py policy.onnx") > 50
