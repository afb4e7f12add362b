"""The manual's examples, at small sizes. The experiment's is in end_to_end/test_examples.py."""

import re
import sys
import types
from pathlib import Path

import pytest
import torch
from manual import DOCS, EXAMPLES, ROOT, blocks, commands, generator, python_of
from parts import Rig, filled_spaces_env, in_one_process, saved
from pronk.config.files import read_settings
from pronk.config.settings import Config
from pronk.launch import evaluate, train
from pronk.launch.cli.flags import chosen_settings
from pronk.launch.cli.main import run
from running import read_metrics, summary

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def small(text):
    return re.sub(r"\b([12])00k\b", lambda size: str(1024 * int(size[1])), text)


def imported(name, sources, monkeypatch):
    """A module made of some of a page's blocks."""
    monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
    for source in sources:
        exec(small(source), vars(module))
    return module


def test_every_command_has_valid_flags_and_settings():
    found = [
        x for page in PAGES for block in blocks(page, "sh", "console") for x in commands(*block)
    ]
    assert {words[0] for words in found} >= {"train", "resume", "eval", "tune", "sweep", "export"}
    for name, *words in found:
        arguments = generator.commands.parser_of(name).parse(words)
        arguments.config = None  # The file is the reader's.
        Config(**chosen_settings(arguments) if name != "eval" else {})


def test_the_settings_file_is_valid():
    Path("market.toml").write_text(blocks("settings.md", "toml")[0][1])
    assert Config(**read_settings("market.toml")).env_kwargs == {"fee": 0.001}


def test_no_page_has_python_that_these_tests_leave_out():
    tested = {"tutorial", "migrating", "steering", "policies", "parts", "environments"}
    assert {page.stem for page in PAGES if python_of(page)} == tested


def test_the_tutorial(capfd, monkeypatch):
    monkeypatch.setattr("pronk.launch.cli.check._SECONDS", 0.2)
    (_, house), *steps = blocks("tutorial.md", "python", "sh")
    assert (EXAMPLES / "house.py").read_text().endswith(f'"""\n\n{house}')
    Path("house.py").write_text(house)
    for language, text in steps:
        if language == "python":
            exec(text, {})
        else:
            assert [run(words) for words in commands(language, small(text))] == [0], text
    said = capfd.readouterr().out
    assert "Ready to train." in said and Path("runs/house/report.html").exists()
    assert "house:thermostat: the paired difference is" in said
    by_hour = re.search(r"(?m)^[012]( [012]){23}$", said)[0].split()
    assert said.endswith(f"[{by_hour[16]}]\n")  # The export agrees with the policy.


@pytest.mark.slow
def test_the_tutorials_policy_beats_its_baseline(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train("house:House", steps="100k", deterministic=True, run_dir="run")
    (lead,) = evaluate(["house:thermostat", "run"], greedy=True, episodes=100)["differences"]
    assert lead["confidence_interval"][0] > 5


@pytest.mark.slow
def test_training_resuming_and_acting_from_python(monkeypatch):
    assert imported("migrated", python_of("migrating.md"), monkeypatch).action in (0, 1)
    script = imported("script", python_of("steering.md")[:1], monkeypatch)
    assert script.summary["steps"] == 2048


def test_the_curriculum(monkeypatch):
    monkeypatch.setattr("pronk.launch.run.session._REPORT_SECONDS", 0)
    monkeypatch.syspath_prepend(EXAMPLES)
    imported("script", ["from pronk.launch import train", python_of("steering.md")[1]], monkeypatch)
    (steered,) = Path("runs").iterdir()
    assert read_metrics(steered)[0]["fee"] == 0 and summary(steered)["stopped_by"] == "steps"


def test_using_a_policy_and_a_controller(monkeypatch, capsys):
    Path("runs").mkdir()
    saved(in_one_process("CartPole-v1", steps=1), "runs/my-run")
    used = imported("controllers", python_of("policies.md"), monkeypatch)
    assert re.search(r"\[0\.\d+ +0\.\d+ *\] \S+\n$", capsys.readouterr().out)
    assert evaluate([used.balance, "runs/my-run"])["differences"][0]["mean"] < 0


def test_the_algorithm_and_the_distribution_make_an_update(monkeypatch):
    imported("mine", python_of("parts.md"), monkeypatch)
    rig = Rig("Pendulum-v1", algo="mine:Weighted", distribution="mine:Laplace")
    before = rig.model.policy_head.weight.clone()
    assert rig.trainer().update(rig.batch(), 0).isfinite().all()
    assert not torch.equal(before, rig.model.policy_head.weight)


@pytest.mark.parametrize("name", ["Gentle", "DQN"])
def test_the_algorithms_with_a_long_replay_learn(name, monkeypatch):
    imported("mine", python_of("parts.md"), monkeypatch)
    asked = dict(algo=f"mine:{name}", steps=3072, samples_per_step=16)
    assert in_one_process("awkward_envs:Plain", **asked).progress.mean_return > 5


def test_the_space_with_entities_trains(monkeypatch):
    page = imported("depot", python_of("environments.md"), monkeypatch)
    rig = Rig(filled_spaces_env(page.observation_space, page.spaces.Discrete(2)))
    assert rig.trainer().update(rig.batch(), 0).isfinite().all()


def test_the_slow_simulator_plays_cartpole(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    slow, plain = Rig("slow_simulator:Slow"), Rig("CartPole-v1")
    assert torch.equal(slow.batch().rows.observations[0], plain.batch().rows.observations[0])
