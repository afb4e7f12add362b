"""Evaluation during training, in a process of its own so that the learner never waits."""

import logging
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...policy.checkpoint import Checkpoint
from ...protocol.config.resolved import Settings
from ...protocol.system import processes
from ...protocol.system.child import ChildProcess, as_child, module_command
from ...protocol.system.processes import describe_exit
from .evaluate import evaluate

_EPISODES, _MAX_STEPS = 10, 27_000
_OVERDUE_SECONDS = 1800.0
log = logging.getLogger("pronk")


class Evaluator:
    def __init__(self, settings: Settings, run: Path, snapshot: Callable[[], Checkpoint]) -> None:
        self._seconds, self._snapshot = settings.eval_seconds or math.inf, snapshot
        self._log = run / "logs" / "evaluation.log"
        self._child: ChildProcess | None = None
        self._due = time.monotonic() + self._seconds
        self.metrics: dict[str, Any] = {}
        """Of the latest evaluation that has ended."""

    def poll(self) -> None:
        """Collect an evaluation that has ended, and start one that is due."""
        now = time.monotonic()
        if self._child and (code := self._child.poll()) is not None:
            try:
                processes.kill_group(self._child.pid)  # Its children would hold the channel open.
                self.metrics = self._child.channel.recv()
            except (EOFError, OSError):
                log.warning("An evaluation %s; see %s.", describe_exit(code), self._log)
            self.close()
        if self._child and now > self._due + _OVERDUE_SECONDS:
            log.warning("An evaluation is half an hour overdue, and is ended; see %s.", self._log)
            self.close()
        if self._child is None and now >= self._due:
            self._due, self._folder = (
                now + self._seconds,
                tempfile.TemporaryDirectory(prefix="pronk-"),
            )
            self._snapshot().save(policy := Path(self._folder.name, "policy"))
            self._child = ChildProcess(
                module_command("launch.playing.evaluator"), policy, self._log
            )

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._folder.cleanup()
            self._child = None


if __name__ == "__main__":
    with as_child("pronk-evaluator") as (parent, path):
        os.nice(10)
        result = evaluate(
            Checkpoint.load(path), episodes=_EPISODES, max_steps=_MAX_STEPS, greedy=True
        )
        parent.send(
            {"eval_return": result["mean_return"], "eval_at_steps": result["trained_steps"]}
        )
