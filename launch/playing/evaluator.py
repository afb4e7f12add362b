"""Evaluation during training, in a process of its own beside the learner."""

import contextlib
import dataclasses
import logging
import math
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...config.resolved import Settings
from ...learner.checkpoints import Checkpoints, Evaluated
from ...learner.progress import Progress
from ...learner.scores.costs import excess_in
from ...learner.scores.evaluation import Evaluation, chooses_best
from ...policy.checkpoint import Checkpoint
from ...system.child import ChildProcess, as_child, module_command
from ...system.processes import describe_exit, lower_priority
from .episodes import MAX_STEPS, Plan
from .evaluate import in_environment, play_tasks, summarise

# `pronk eval --seed` ends at 2**62. NumPy's global generator sees only the last 32 bits.
_FIXED_SEED = 2**63 + 3 * 2**30
_HELD_OUT_SECONDS = 10.0
_MOST_WAITING, _MOST_WAITING_BYTES = 64, 1 << 28
_MOST_FRESH_EPISODES = 100
_FRESH_SECONDS = 20.0  # More than `eval_episodes` are played only if they fit into this.
_OVERDUE_SECONDS = 1800.0
_POLL_SECONDS = 0.02
log = logging.getLogger("pronk")


class _Orders(NamedTuple):
    """The policy's file lacks any secrets that the environment's settings hold."""

    path: Path
    env_kwargs: dict[str, Any]
    wrappers: tuple[str, ...]
    opponent: str | None


class Evaluator:
    """The process waits for a file with each policy, so that it imports torch only once."""

    def __init__(
        self, settings: Settings, run: Path, checkpoints: Checkpoints, progress: Progress
    ) -> None:
        self._settings, self._checkpoints, self._progress = settings, checkpoints, progress
        unplanned = chooses_best(settings) and not settings.eval_steps
        self._seconds = settings.eval_seconds or (_HELD_OUT_SECONDS if unplanned else math.inf)
        self._choosing = Plan(settings.eval_episodes, MAX_STEPS, greedy=True, seed=_FIXED_SEED)
        self._waiting: deque[Checkpoint] = deque()
        self._kept_at = progress.steps or -1
        self._ended: list[Evaluation] = []
        # With this setting, the simulator may be one that loads only once in a process.
        self._loads_once = settings.envs_per_actor == 1
        self._log = run / "logs" / "evaluation.log"
        self._child: ChildProcess | None = None
        self._under_way: Checkpoint | None = None
        self._due = time.monotonic() + self._seconds
        self._episode_seconds = self._overdue = math.inf

    @property
    def is_behind(self) -> bool:
        """Whether so many policies wait that the learner must wait too, or one would be skipped."""
        size = sum(x.nbytes for x in self._waiting[0].model.values()) if self._waiting else 0
        return (
            len(self._waiting) >= _MOST_WAITING or size * len(self._waiting) > _MOST_WAITING_BYTES
        )

    def poll(self) -> None:
        """Collect an evaluation that has ended, and start one that is due."""
        self._keep_if_due()
        if (policy := self._under_way) and (result := self._collect()):
            self._offer(policy, result)
        if self._under_way is None and (self._waiting or time.monotonic() >= self._due):
            policy = self._unevaluated_champion()
            if not policy and self._waiting:
                policy = self._waiting.popleft()
            self._start(policy or self._checkpoints.snapshot(), self._choosing)

    def take_ended(self) -> list[Evaluation]:
        """The evaluations on the fixed seeds since the last call."""
        ended, self._ended = self._ended, []
        return ended

    def finish(self, interrupted: Callable[[], bool]) -> None:
        """Evaluate the policies that wait, and the final one. If evaluations choose the best
        policy, choose between the champion and the final one, and score the winner afresh."""
        checkpoints, final = self._checkpoints, self._checkpoints.snapshot()

        def play(policy: Checkpoint, plan: Plan) -> Evaluation | None:
            if not interrupted():
                self._start(policy, plan)
            return self._wait(interrupted)

        if (policy := self._under_way) and (result := self._wait(interrupted)):
            self._offer(policy, result)
        earlier = (x for x in self._waiting if x.progress["steps"] < self._progress.steps)
        for policy in filter(None, [self._unevaluated_champion(), *earlier]):
            if result := play(policy, self._choosing):
                self._offer(policy, result)
        if not (result := play(final, self._choosing)):
            return
        self._offer(final, result)
        if not chooses_best(self._settings):
            return
        winner, champion = Evaluated(final, result), checkpoints.champion
        if champion and champion.policy is not final:
            plan = self._fresh_plan(0)
            if not ((theirs := play(champion.policy, plan)) and (ours := play(final, plan))):
                return
            if theirs.lead_over(ours, self._progress.spreads).beyond_noise:
                winner = champion
        checkpoints.crown(winner, play(winner.policy, self._fresh_plan(1)))

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._folder.cleanup()
        self._child = self._under_way = None

    def _keep_if_due(self) -> None:
        """Keep the first policy at or after each multiple of `eval_steps`, from 0 on."""
        every, steps = self._settings.eval_steps, self._progress.steps
        if every and steps // every > self._kept_at // every:
            self._kept_at = steps
            self._waiting.append(self._checkpoints.snapshot())

    def _offer(self, policy: Checkpoint, result: Evaluation) -> None:
        self._checkpoints.offer(policy, result)
        self._ended.append(result)

    def _unevaluated_champion(self) -> Checkpoint | None:
        champion = self._checkpoints.champion
        return champion.policy if champion and not champion.evaluation else None

    def _fresh_plan(self, purpose: int) -> Plan:
        """Its seed differs between purposes, between runs' seeds and after a resumption."""
        rng = np.random.default_rng([self._settings.seed, self._progress.resumes, purpose])
        affordable = int(_FRESH_SECONDS / self._episode_seconds)
        episodes = max(self._choosing.episodes, min(affordable, _MOST_FRESH_EPISODES))
        seed = _FIXED_SEED + int(rng.integers(1, 2**30))
        return dataclasses.replace(self._choosing, episodes=episodes, seed=seed)

    def _start(self, policy: Checkpoint, plan: Plan) -> None:
        if self._child is None:
            self._folder = tempfile.TemporaryDirectory(prefix="pronk-")
            self._path, settings = Path(self._folder.name, "policy"), self._settings
            env_kwargs = settings.env_kwargs | settings.eval_env_kwargs
            opponent = "random" if settings.self_play else settings.opponent
            orders = self._path, env_kwargs, settings.wrappers, opponent
            self._child = ChildProcess(
                module_command("launch.playing.evaluator"), orders, self._log
            )
        self._due, self._under_way = time.monotonic() + self._seconds, policy
        self._overdue = time.monotonic() + (self._settings.eval_seconds or 0) + _OVERDUE_SECONDS
        record = {"steps": policy.progress["steps"], "plan": dataclasses.asdict(plan)}
        dataclasses.replace(policy, progress=record).save(self._path)

    def _wait(self, interrupted: Callable[[], bool]) -> Evaluation | None:
        while self._under_way and not interrupted():
            if result := self._collect():
                return result
            time.sleep(_POLL_SECONDS)
        return None

    def _collect(self) -> Evaluation | None:
        if not self._child:
            return None
        if (code := self._child.poll()) is None and self._child.channel.poll():
            with contextlib.suppress(EOFError, OSError):
                result, self._episode_seconds = self._child.channel.recv()
                self._under_way = None
                if self._loads_once:
                    self.close()
                return result
        elif code is not None:
            last_line = self._child.output().strip().rpartition("\n")[2]
            self._fail(
                f"{describe_exit(code)} ({last_line:.300})" if last_line else describe_exit(code)
            )
        if self._under_way and time.monotonic() > self._overdue:
            self._fail("is half an hour overdue, and is ended")
        return None

    def _fail(self, how: str) -> None:
        log.warning("An evaluation %s; see %s.", how, self._log)
        self._progress.failed_evaluations += 1
        self.close()


def _score(orders: _Orders) -> tuple[Evaluation, float]:
    """Also return the seconds that each episode took."""
    started, policy = time.perf_counter(), Checkpoint.load(orders.path)
    orders.path.unlink()
    policy = in_environment(policy, env_kwargs=orders.env_kwargs, wrappers=orders.wrappers)
    plan = Plan(**policy.progress["plan"])
    played = play_tasks(policy, plan, orders.opponent)
    summary = summarise(played, policy.settings.limits)
    evaluation = Evaluation(
        policy.progress["steps"],
        [[episode.total for episode in episodes] for episodes in played.values()],
        *(summary[x] for x in ("confidence_interval", "capped_episodes", "broken_episodes")),
        excess=excess_in(summary),
    )
    return evaluation, (time.perf_counter() - started) / plan.episodes


if __name__ == "__main__":
    with as_child("pronk-evaluator") as (parent, sent):
        lower_priority()
        given_orders = _Orders(*sent)
        while True:
            if given_orders.path.exists():
                parent.send(_score(given_orders))
            time.sleep(_POLL_SECONDS)
