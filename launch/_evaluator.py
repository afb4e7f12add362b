"""Evaluation during training, in a process of its own so that the learner never waits."""

import contextlib
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ..actors import _processes as processes
from ..learner._learner import Learner
from ..policy._checkpoint import Checkpoint

_EPISODES, _MAX_STEPS = 10, 27_000
_OVERDUE_SECONDS = 1800.0
log = logging.getLogger("pronk")


class Evaluator:
    def __init__(self, learner: Learner, run: Path, factory: bytes | None) -> None:
        self._learner, self._factory = learner, factory
        self._log = run / "logs" / "evaluation.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._due = time.monotonic() + (learner.config.eval_seconds or float("inf"))
        self._latest: dict[str, Any] = {}

    def poll(self) -> dict[str, Any]:
        """Start an evaluation if one is due. Return the metrics of the latest that has ended."""
        if self._process and (code := self._process.poll()) is not None:
            if code:
                log.warning("An evaluation %s; see %s.", processes.describe_exit(code), self._log)
            else:
                result = json.loads((Path(self._folder.name) / "result").read_text())
                self._latest = {
                    "eval_return": result["mean_return"],
                    "eval_at_steps": result["trained_steps"],
                }
            self.close()
        if self._process and time.monotonic() > self._due + _OVERDUE_SECONDS:
            log.warning("An evaluation is half an hour overdue, and is ended; see %s.", self._log)
            self.close()
        if self._process is None and time.monotonic() >= self._due:
            self._due = time.monotonic() + (self._learner.config.eval_seconds or 0)
            self._start()
        return self._latest

    def close(self) -> None:
        if self._process:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            processes.kill_group(self._process.pid)
            self._process.wait()
            self._folder.cleanup()
            self._process = None

    def _start(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="pronk-")
        folder = Path(self._folder.name)
        self._learner.keeper.snapshot({}).save(folder / "policy")
        (folder / "orders").write_bytes(pickle.dumps((sys.path, self._factory)))
        with open(self._log, "wb") as output:
            self._process = subprocess.Popen(
                processes.module_command("launch._evaluator", folder, os.getpid()),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                env=os.environ | processes.CHILD_ENVIRONMENT,
            )


def _main(folder: Path) -> None:
    from ._evaluate import evaluate

    sys.path[:], pickled = pickle.loads((folder / "orders").read_bytes())
    factory = pickle.loads(pickled) if pickled else None
    checkpoint = Checkpoint.load(folder / "policy")
    result = evaluate(
        checkpoint, episodes=_EPISODES, max_steps=_MAX_STEPS, greedy=True, factory=factory
    )
    (folder / "result").write_text(json.dumps(result))


if __name__ == "__main__":
    processes.die_with_parent(int(sys.argv[2]), signal.SIGTERM)
    processes.unwind_on_sigterm()
    os.nice(10)
    with contextlib.suppress(processes.Terminated):
        _main(Path(sys.argv[1]))
