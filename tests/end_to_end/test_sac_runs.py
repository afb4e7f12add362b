"""Whole runs with --algo sac."""

from pathlib import Path

import pytest
import safetensors.torch
from pronk.policy.checkpoint import checkpoint_paths
from running import Command, pronk, read_metrics, summary

SMALL = "--algo sac --hidden 16 --minibatch-steps 64 --samples-per-step 2"


def test_a_killed_run_resumes_with_its_replay_and_keeps_its_ratio():
    run = Command(f"train Pendulum-v1 {SMALL} --steps 100M --checkpoint-seconds 0.2 --run-dir run")
    run.until(lambda: any(Path("run/replay/0").glob("part-*")), "a saved replay")
    run.kill()
    steps = max(int(x.stem.removeprefix("step-")) for x in checkpoint_paths(Path("run"))) + 512
    pronk(f"resume run --steps {steps}")
    rows = sum(int(x.name.split("-")[3]) for x in Path("run/replay/0").glob("part-*"))
    state = safetensors.torch.load_file(checkpoint_paths(Path("run"))[0])
    assert 32 * rows >= 32 * state["trainer/algorithm/kept_rows"] > 512
    assert 64 * state["trainer/n/policy_head.bias"] == 2 * summary()["steps"]
    # A line has no statistics if no update came since the line before.
    assert {x.get("algo/samples_per_step") for x in read_metrics("run")} - {None} == {2}


@pytest.mark.slow
def test_a_deterministic_run_repeats_and_can_be_played_and_exported():
    for run in "one", "two":
        pronk(f"train Pendulum-v1 {SMALL} --deterministic --steps 2048 --run-dir {run}")
    assert summary("one")["weights_sha256"] == summary("two")["weights_sha256"]
    pronk("eval one --episodes 2 --greedy")
    pronk("export one --onnx policy.onnx")
