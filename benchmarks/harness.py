"""What the benchmarks share: running the real command, and naming the machine."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from pronk.learner.logs import metric_lines
from pronk.protocol.wire.keys import read_or_create_key
from pronk.system.machine import usable_cores

from benchmarks import ROOT

PRONK = [sys.executable, "-m", "pronk.launch"]


def train(*words, keep=None, prefix=(), stop_after=None, until=None):
    """Run `pronk train`. Return its summary, with the lines of metrics under `metrics`.

    `stop_after` is in seconds. Unlike --seconds, it leaves the learning rate's schedule alone. So
    does `until`, which is given the run's folder every second, and stops the run by returning True.
    """
    if stop_after:
        prefix = [*prefix, "timeout", "--foreground", "--preserve-status", f"{stop_after:.0f}"]
    with contextlib.nullcontext(keep) if keep else tempfile.TemporaryDirectory() as run:
        command = [*prefix, *PRONK, "train", *map(str, words), "--run-dir", str(run)]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        with subprocess.Popen(command, **pipes) as process:
            while True:
                try:
                    out, err = process.communicate(timeout=until and 1)
                    break
                except subprocess.TimeoutExpired:
                    if until(Path(run)):
                        process.terminate()
                        out, err = process.communicate()
                        break
        if process.returncode not in (0, (stop_after or until) and 128 + signal.SIGTERM):
            sys.exit(f"{' '.join(command)} failed:\n{err}")
        return read_run(Path(run)) | {"output": out + err}


def train_once(*words, keep):
    """A run that `keep` already holds is not made again, but resumed if it was cut short."""
    if not (keep / "config.toml").exists():
        return train(*words, keep=keep)
    result = subprocess.run([*PRONK, "resume", str(keep)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"pronk resume {keep} failed:\n{result.stderr}")
    return read_run(keep)


@contextlib.contextmanager
def release(commit):
    """A `prefix` under which `train` runs the code of another commit, on today's libraries."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", "--prefix=pronk/", commit])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        yield ["env", f"PYTHONPATH={folder}{os.pathsep}{os.environ['PYTHONPATH']}"]


def evaluate(run, *words):
    """Run `pronk eval`, and return its result."""
    command = [*PRONK, "eval", str(run), *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command, text=True))


def read_run(folder):
    return json.loads((folder / "summary.json").read_text()) | {
        "metrics": [json.loads(line) for _, line in metric_lines(folder)]
    }


def machine():
    info = Path("/proc/cpuinfo").read_text()
    name = info.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    features = [
        f for f in ("avx2", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_bf16") if f in info
    ]
    return f"{name}, {usable_cores():g} cores, with {', '.join(features)}"


def train_with_pool(*words, actors, route=lambda address: address, prefix=(), pool_prefix=()):
    """Run a learner alone, and one remote pool that reaches it by `route`."""
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"{'node0' if prefix else '127.0.0.1'}:{free.getsockname()[1]}"
        key = f"{folder}/key"
        read_or_create_key(key)
        join = ["actors", route(address), "--actors", str(actors), "--key-file", key]
        allow = ["--allow", "awkward_envs,tasks"]
        quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        with subprocess.Popen([*pool_prefix, *PRONK, *join, *allow], **quiet) as pool:
            try:
                alone = "--actors", 0, "--listen", address, "--key-file", key
                return train(*words, *alone, prefix=prefix)
            finally:
                pool.terminate()
