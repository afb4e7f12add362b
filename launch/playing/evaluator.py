"""Evaluation during training, in a process of its own so that the learner never waits."""

import contextlib
import logging
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...learner.checkpoints import Checkpoints
from ...policy.checkpoint import Checkpoint
from ...protocol.config.resolved import Settings
from ...protocol.system.child import ChildProcess, as_child, module_command
from ...protocol.system.processes import describe_exit
from .episodes import Plan
from .evaluate import in_environment, score_policy

_PLAN = Plan(episodes=10, max_steps=27_000, greedy=True)
_OVERDUE_SECONDS = 1800.0
_POLL_SECONDS = 0.05
log = logging.getLogger("pronk")


class Evaluator:
    """The process waits for a file with each policy, so that it imports torch only once."""

    def __init__(self, settings: Settings, run: Path, checkpoints: Checkpoints) -> None:
        self._seconds, self._checkpoints = settings.eval_seconds or math.inf, checkpoints
        self._chooses_best = bool(settings.eval_env_kwargs)
        self._loads_once = settings.envs_per_actor == 1  # Its simulator may, in a process.
        self._log = run / "logs" / "evaluation.log"
        self._child: ChildProcess | None = None
        self._under_way: Checkpoint | None = None
        self._due = time.monotonic() + self._seconds
        self.metrics: dict[str, Any] = {}
        """Of the latest evaluation that has ended."""

    def poll(self) -> None:
        """Collect an evaluation that has ended, and start one that is due."""
        self._collect()
        if self._under_way is None and time.monotonic() >= self._due:
            self._start()

    def finish(self, interrupted: Callable[[], bool]) -> None:
        """Give the final policy its chance to be the best."""
        for last in False, True:
            if last and not interrupted():
                self._start()
            while self._under_way and not interrupted():
                time.sleep(_POLL_SECONDS)
                self._collect()

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._folder.cleanup()
        self._child = self._under_way = None

    def _start(self) -> None:
        if self._child is None:
            self._folder = tempfile.TemporaryDirectory(prefix="pronk-")
            self._path = Path(self._folder.name, "policy")
            command = module_command("launch.playing.evaluator")
            self._child = ChildProcess(command, self._path, self._log)
        self._due, self._under_way = time.monotonic() + self._seconds, self._checkpoints.snapshot()
        self._under_way.save(self._path)

    def _collect(self) -> None:
        if not (self._child and (policy := self._under_way)):
            return
        if (code := self._child.poll()) is None and self._child.channel.poll():
            with contextlib.suppress(EOFError, OSError):
                score = self._child.channel.recv()
                self.metrics = {"eval_return": score, "eval_at_steps": policy.progress["steps"]}
                self._under_way = None
                if self._chooses_best:
                    self._checkpoints.offer_best("eval_return", score, lambda: policy)
                if self._loads_once:
                    self.close()
        elif code is not None:
            log.warning("An evaluation %s; see %s.", describe_exit(code), self._log)
            self.close()
        if self._under_way and time.monotonic() > self._due + _OVERDUE_SECONDS:
            log.warning("An evaluation is half an hour overdue, and is ended; see %s.", self._log)
            self.close()


def _score(path: Path) -> float:
    """In self-play, that is the mean return against a random player."""
    policy = Checkpoint.load(path)
    path.unlink()
    settings = policy.settings
    policy = in_environment(policy, env_kwargs=settings.env_kwargs | settings.eval_env_kwargs)
    opponent = "random" if settings.self_play else None
    return score_policy(policy, _PLAN, opponent=opponent)["mean_return"]


if __name__ == "__main__":
    with as_child("pronk-evaluator") as (parent, next_policy):
        os.nice(10)
        while True:
            if next_policy.exists():
                parent.send(_score(next_policy))
            time.sleep(_POLL_SECONDS)
