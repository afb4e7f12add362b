"""The path that macOS and Windows take, with what they lack removed from every process."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from portable_run import running, train_kill_and_resume
from running import PRONK, pronk, summary

OFF_LINUX = Path(__file__).parents[1] / "support" / "processes" / "off_linux"
STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


@pytest.fixture(autouse=True)
def off_linux(sandbox, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{OFF_LINUX}{os.pathsep}{os.environ['PYTHONPATH']}")


def test_a_run_learns_is_killed_leaves_no_process_and_resumes():
    def listens_only_on_loopback():
        for process in running("pronk.launch") + running("pool.launched"):
            sockets = process.net_connections("all")
            (place,) = [x.laddr for x in sockets if x.status == psutil.CONN_LISTEN]
            assert place.ip == "127.0.0.1"
            assert not any(isinstance(x.laddr, str) and x.laddr for x in sockets)  # Unix sockets

    train_kill_and_resume(PRONK, listens_only_on_loopback)


def test_a_refused_run_leaves_no_folder():
    pronk("train NoSuchEnv-v0 --run-dir run", status=2)
    assert not Path("run").exists()


def test_policies_and_reports_work():
    script = f"""
from pronk.launch.cli.main import run
from pronk.policy import load_policy
assert load_policy("{STORED}").act([0, 1, 0], greedy=True) == 1
assert run(["eval", "{STORED}"]) == 0
assert run(["export", "{STORED}", "--onnx", "policy.onnx"]) == 0
assert run(["report", "{STORED}", "--output", "report.html"]) == 0
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=250)
    assert result.returncode == 0, result.stderr
    assert Path("policy.onnx").exists() and Path("report.html").exists()


@pytest.mark.slow
def test_seeds_share_the_cores_and_are_evaluated():
    pronk("train awkward_envs:Plain --steps 4096 --eval-steps 2048 --seeds 2 --run-dir run")
    assert all(summary(f"run/seed-{seed}")["eval_return"] is not None for seed in (0, 1))
