"""Resuming a run erases nothing that it has recorded."""

import json
import shutil
from pathlib import Path

import pytest
from pronk.launch import ConfigError, resume
from pronk.launch.folder import write_config
from pronk.learner.logs import Logs
from pronk.policy.checkpoint import load_checkpoint

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def without_checkpoints(*lines):
    """With lines of metrics, it has those and no summary."""
    run = Path(shutil.copytree(STORED, "run", ignore=shutil.ignore_patterns("checkpoints")))
    write_config(run, load_checkpoint(STORED).settings)
    if lines:
        (run / "summary.json").unlink()
        usual = {"steps": 1024, "seconds": 3.0, "learner_time": {"save": 0.0}}
        (run / "metrics.jsonl").write_text("".join(f"{json.dumps(usual | x)}\n" for x in lines))
    return run


@pytest.mark.parametrize(
    "lines", [[], [{}, {"seconds": 400}], [{"learner_time": {"save": 0.1}}], [{"steps": 10**6}]]
)
def test_a_run_whose_checkpoints_are_gone_is_refused_and_left_alone(lines):
    run = without_checkpoints(*lines)
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(ConfigError, match="shows that it had some"):
        resume(run, steps="1B", checkpoint_seconds="1d")
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    run = without_checkpoints({}, {"steps": 2048, "seconds": 5.0})
    before = (run / "metrics.jsonl").read_text()
    assert resume(run, steps=1024, quiet=True)["steps"] == 1024
    assert (run / "metrics-dropped.jsonl").read_text() == before


def test_each_resumption_adds_to_the_dropped_lines():
    run = without_checkpoints(*({"steps": steps} for steps in (1, 2, 3)))
    one, two, three = (run / "metrics.jsonl").read_text().splitlines()
    for steps in 3, 2, 1:
        Logs(run, load_checkpoint(STORED).settings, steps)
    assert (run / "metrics.jsonl").read_text().splitlines() == [one]
    assert (run / "metrics-dropped.jsonl").read_text().splitlines() == [three, two]
