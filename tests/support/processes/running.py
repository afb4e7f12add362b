"""Running the real `pronk` command, and watching what it does."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
from pronk.learner.logs import metric_lines

MARK = "PRONK_TEST_MARK"
"""An environment variable by which a test finds every process that it caused."""
PRONK = [sys.executable, "-m", "pronk.launch"]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


def marked_processes(name=None):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            ours = process.pid != os.getpid() and process.environ().get(MARK) == os.environ[MARK]
            if ours and name in (None, process.name()):
                found.append(process)
    return found


def summary(run="run"):
    return json.loads(Path(run, "summary.json").read_text())


def read_metrics(run):
    return [json.loads(line) for _, line in metric_lines(Path(run))]


def latest(run="run"):
    """The newest line of metrics."""
    return (read_metrics(Path(run)) or [{"steps": 0, "hosts": {}, "actor_restarts": 0}])[-1]


class Command:
    started = []
    _numbers = itertools.count()

    def __init__(self, words, prefix=(), program=PRONK):
        self._log = Path(f"output-{next(self._numbers)}.txt").absolute()
        with open(self._log, "wb") as log:
            self.process = subprocess.Popen(
                [*prefix, *program, *words.split()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.started.append(self)

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition, what, seconds=120):
        """Wait for a condition, failing at once if the command ends first."""

        def check():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"it ended before {what}:\n{self.output}"
            return result

        try:
            return wait_for(check, what, seconds)
        except AssertionError:
            print(self.output)
            raise

    def until_it_says(self, pattern, seconds=120):
        return self.until(lambda: re.search(pattern, self.output), repr(pattern), seconds)

    def until_it_trains(self, run="run"):
        """Wait until the step count has risen in two lines of metrics, so that it is news."""
        for _ in range(1 + bool(latest(run)["steps"])):
            before = latest(run)["steps"]
            self.until(lambda before=before: latest(run)["steps"] > before, "more steps")

    def until_it_has_learned(self, run="run"):
        """For `Plain`. A test may then count on a return above 8, however slow the machine is."""
        self.until(lambda: (latest(run).get("mean_return") or 0) > 9.5, "a return near 10")

    def address(self):
        return self.until_it_says(r"pronk actors (\S+)")[1].strip("'")

    def finish(self, status=0, seconds=240):
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not end:\n{self.output}") from None
        assert self.process.returncode == status, self.output
        return self.output

    def stop(self, number):
        self.process.send_signal(number)
        return self.finish(128 + number, seconds=60)

    def kill(self):
        self.process.kill()
        self.process.wait()


def pronk(words, status=0):
    """Run a command to its end, and return what it printed."""
    return Command(words).finish(status)
