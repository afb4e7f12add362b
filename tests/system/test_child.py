import sys
import time
from pathlib import Path

import psutil
import pytest
from pronk.system.child import ChildProcess, Restarts
from running import marked_processes, wait_for

CHILD = """
import signal, subprocess, time
from pronk.system.child import as_child
with as_child("child") as (parent, stubborn):
    if stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("x" * 5_000_000, "end", flush=True)
    try:
        parent.send(subprocess.Popen(["sleep", "600"], start_new_session=stubborn).pid)
        time.sleep(600)
    finally:
        open("cleaned", "w").close()
"""


@pytest.mark.parametrize("stubborn", [False, True])
def test_a_child_has_a_capped_log_and_ends_with_all_that_it_started(stubborn):
    child = ChildProcess([sys.executable, "-c", CHILD], stubborn, Path("log"))
    assert child.channel.poll(60) and psutil.pid_exists(child.channel.recv())
    assert child.poll() is None and child.output().endswith("xx end")
    assert Path("log").stat().st_size < 2e6
    child.close(patience_seconds=30)
    wait_for(lambda: not marked_processes(), "both to end")
    assert Path("cleaned").exists() != stubborn


def test_restarts_are_capped_until_a_child_lasts():
    restarts = Restarts(stable_seconds=100, most=3)
    said = [restarts.ended(time.monotonic() - lasted) for lasted in (1, 1, 200, 1, 1, 1)]
    assert ["not started again" in sentence for sentence in said] == [False] * 5 + [True]
    assert restarts.exhausted and not restarts.due
