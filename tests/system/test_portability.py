"""Other systems than the one that the tests run on."""

import gc
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from pronk.system import machine as _machine

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"
# Libraries come first, since each has its own code for Windows. Then what Windows lacks goes.
AS_ON_WINDOWS = """
import ctypes, enum, mmap, os, signal, sys
import gymnasium, matplotlib.figure, onnxruntime, onnxscript, psutil, torch._dynamo, torch.onnx

for name in "fcntl", "resource", "pwd", "grp", "termios":
    sys.modules[name] = None
for name in "fork killpg setpgid nice sched_getaffinity getuid O_DIRECTORY".split():
    delattr(os, name)
kept = {name: getattr(signal, name).value for name in ("SIGINT", "SIGTERM")}
for name in signal.Signals.__members__.keys() - kept:
    delattr(signal, name)
signal.Signals = enum.IntEnum("Signals", kept)
del mmap.PROT_READ
os.environ["USERNAME"] = "someone"
real_open, real_library = os.open, ctypes.CDLL

def open_no_folder(path, *more, **named):
    if os.path.isdir(path) and not named:  # shutil, imported earlier, still passes dir_fd.
        raise PermissionError(13, "Permission denied")
    return real_open(path, *more, **named)

os.open = open_no_folder
ctypes.CDLL = lambda name, *more, **named: real_library(os.fspath(name), *more, **named)

from pronk.launch.cli.main import run
from pronk.policy import load_policy

folder = sys.argv[1]
assert load_policy(folder).act([0, 1, 0], greedy=True) == 1
assert run(["eval", folder]) == 0
assert run(["export", folder, "--onnx", "policy.onnx"]) == 0
assert run(["report", folder, "--output", "report.html"]) == 0
for words in "train CartPole-v1", "resume run", "actors a:1", "check a", "tune a":
    assert run(words.split()) == 2
"""


def test_policies_and_reports_need_nothing_that_windows_lacks_and_training_says_so():
    command = [sys.executable, "-c", AS_ON_WINDOWS, STORED]
    result = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("on Windows only inside WSL2") == 5
    assert Path("policy.onnx").exists() and Path("report.html").exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="another C library")
def test_large_blocks_are_reused_without_page_faults():
    script = (
        "from pronk.system.machine import keep_freed_memory\n"
        "import resource; keep_freed_memory()\n"
        "for _ in range(3):\n"
        "    before = resource.getrusage(0).ru_minflt; b'x' * (100 << 20)\n"
        "print(resource.getrusage(0).ru_minflt - before)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 10


@pytest.mark.parametrize("accepts", [True, False])
def test_malloc_gets_only_what_every_glibc_accepts_and_no_trim_threshold_alone(
    accepts, monkeypatch
):
    asked = {}

    class Library:
        def mallopt(self, option, value):
            asked[option] = value
            return accepts

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    monkeypatch.setattr(_machine.ctypes, "CDLL", lambda _: Library())
    _machine.keep_freed_memory()
    assert asked == ({-4: 0, -1: 1 << 30} if accepts else {-4: 0})


def test_pausing_the_collector_leaves_it_as_it_was():
    frozen = gc.get_freeze_count()
    with _machine.without_collections():
        assert not gc.isenabled()
    assert gc.isenabled() and gc.get_freeze_count() == frozen
