"""What earlier releases stored must keep opening. The samples are never made anew."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pronk.config.files import read_settings
from pronk.launch import Config, ConfigError, sweep
from pronk.launch.cli.main import run
from pronk.launch.reporting.report import write_report
from pronk.learner.progress import Progress
from pronk.policy import load_policy
from pronk.policy.checkpoint import checkpoint_paths, load_checkpoint
from pronk.protocol.wire.keys import read_key
from running import summary

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_a_stored_policy_still_acts_as_it_did():
    expected = json.loads((STORED / "expected.json").read_text())
    session = onnxruntime.InferenceSession(STORED / "policy.onnx")
    for best in False, True:
        policy = load_policy(STORED / "run", best=best)
        assert [policy.act(room, greedy=True) for room in np.eye(3)] == [0, 1, 2]
    latest = load_policy(STORED / "run")
    assert [latest.value(room) for room in np.eye(3)] == pytest.approx(expected["values"], 1e-4)
    assert session.run(["action"], {"observation": np.eye(3, dtype="f4")})[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["image-lstm", "hybrid"])
def test_other_stored_networks_give_the_same_outputs(name):
    expected = json.loads((STORED / "expected.json").read_text())[name]
    policy = load_policy(STORED / f"{name}.safetensors")
    for _ in range(2):
        action = policy.act(expected["observation"], greedy=True)
    assert policy.value(expected["observation"]) == pytest.approx(expected["value"], 1e-3)
    parts = action.values() if isinstance(action, dict) else [action]
    assert np.hstack(list(parts)).tolist() == pytest.approx(expected["action"], abs=1e-4)


def test_a_stored_run_resumes():
    shutil.copytree(STORED / "run", "run")
    before = summary()
    assert Config(**read_settings("run/config.toml")).hidden == (8,)
    assert run(["resume", "run", "--steps", str(before["steps"] + 1024)]) == 0
    assert summary().keys() >= before.keys() and summary()["recent_return"] > 8


def test_a_stored_key_gives_the_same_public_key():
    expected = json.loads((STORED / "expected.json").read_text())["public_key"]
    assert read_key(str(STORED / "sample-key")).pair("learner")[0].decode() == expected


def test_any_damage_to_a_checkpoint_is_noticed():
    data, rng = checkpoint_paths(STORED / "run")[0].read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(data), size=100):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for damaged in flipped, data[:at]:
            Path("damaged").write_bytes(damaged)
            with pytest.raises(ConfigError, match="damaged"):
                load_checkpoint("damaged")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_a_report_overlays_runs_in_progress_and_keeps_text_as_text():
    name = "<script>$x$"
    shutil.copytree(STORED / "run", name)
    Path(name, "summary.json").unlink()
    with open(f"{name}/metrics.jsonl", "a") as file:
        file.write('{"steps": 99')
    config = Path(name, "config.toml")
    config.write_text(config.read_text().replace("awkward_envs:Plain", "<img src=x>"))
    assert run(["report", str(STORED / "run"), name, "--output", "page.html"]) == 0
    page = Page(Path("page.html").read_text())
    assert page.tags.count("svg") == 12 and not {"script", "img"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert all(text in page.text for text in (name, "<img src=x>", "not finished", "gae_lambda"))


def test_stored_policies_of_several_agents_and_tasks_give_the_same_values():
    folder = STORED.with_name("several")
    agents, tasks = folder / "agents.safetensors", folder / "tasks.safetensors"
    assert json.loads((folder / "expected.json").read_text()) == pytest.approx(
        {
            "pointer": load_policy(agents, agent="pointer").value([0.5]),
            "picker": load_policy(agents, agent="picker").value(1),
            "large": load_policy(tasks, task="user_envs:LargeRewards").value(np.eye(6)[3]),
        },
        1e-4,
    )
    assert Progress.stored(load_checkpoint(agents).progress).roles["picker"].weight == 3


@pytest.mark.parametrize("retired", [b"", b'"bounds_weight":"0.5",'])
def test_a_stored_sweep_is_reported_and_known_to_be_finished(retired):
    shutil.copytree(STORED.with_name("several") / "sweep", "sweep")
    journal = Path("sweep/optuna.log")
    journal.write_bytes(journal.read_bytes().replace(b'"asked":{', b'"asked":{' + retired))
    assert "learning_rate 67%" in write_report(["sweep"], None).read_text()
    examples = Path(__file__).parents[2] / "examples"
    shutil.copy(examples / "own_environment.py", ".")
    result = sweep(Config(**read_settings(examples / "market.toml")), trials=8, run_dir="sweep")
    assert (result["best"]["gamma"], len(result["trials"])) == (0.9731, 8)


def test_a_stored_sweep_that_varied_a_retired_setting_is_reported_and_left_whole():
    shutil.copytree(STORED.with_name("several") / "sweep", "sweep")
    for path in Path("sweep/optuna.log"), Path("sweep/sweep.json"):
        path.write_bytes(path.read_bytes().replace(b"entropy_weight", b"entropy_floor"))
    result, examples = path.read_bytes(), Path(__file__).parents[2] / "examples"
    shutil.copy(examples / "own_environment.py", ".")
    with pytest.raises(ConfigError, match="varied entropy_floor, which is no longer a setting"):
        sweep(Config(**read_settings(examples / "market.toml")), trials=9, run_dir="sweep")
    assert path.read_bytes() == result
    assert "entropy_floor" in write_report(["sweep"], None).read_text()


@pytest.mark.parametrize("name", ["gru", "sac"])
def test_a_run_of_format_2_acts_as_it_did_and_resumes(name, capsys):
    folder = STORED.with_name("format-2")
    expected = json.loads((folder / "expected.json").read_text())[name]
    policy = load_policy(shutil.copytree(folder / name, "run"))
    for _ in range(2):
        action = policy.act(expected["observation"], greedy=True)
    assert np.ravel(action).tolist() == pytest.approx(expected["action"], abs=1e-4)
    assert policy.value(expected["observation"]) == pytest.approx(expected["value"], 1e-3)
    assert run(["resume", "run", "--steps", "512", "--allow", "awkward_envs"]) == 0
    assert summary()["steps"] == 512 and "refills" not in (said := capsys.readouterr().err)
    assert ("no longer apply: final_value_weight, refresh_targets" in said) == (name == "gru")
    assert (
        Path("run/episodes.csv")
        .read_text()
        .startswith((folder / name / "episodes.csv").read_text())
    )


def test_policies_of_format_3_give_the_same_probabilities():
    folder = STORED.with_name("format-3")
    expected = json.loads((folder / "expected.json").read_text())
    jobs, errands = (load_policy(folder / f"{name}.safetensors") for name in expected)
    jobs.act(seen := expected["jobs"]["observation"], mask=[1] * 3, greedy=True)
    found = {
        "jobs": jobs.probabilities(seen, mask=[1] * 3, reward=-2),
        "errands": errands.probabilities(expected["errands"]["observation"]),
    }
    for name, chances in found.items():
        assert chances.tolist() == pytest.approx(expected[name]["probabilities"], abs=1e-5)
