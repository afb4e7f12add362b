"""The learner's loop: take a batch, update, publish."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Protocol

from ..config.info_keys import EPISODE
from ..policy.checkpoint import of_all_policies
from ..policy.weights import tensors_sha256, weights_layout
from ..system.errors import RunError
from ..system.timing import PhaseTimer
from .budget import Budget
from .data.batch import Batch
from .device.choice import read_back
from .progress import Progress
from .scores.costs import aim_under
from .scores.returns import RECENT_EPISODES
from .stopwatch import Stopwatch
from .trainer import Trainer, remedy_for_overflow

_MOST_BAD_UPDATES = 20
_NO_WAIT = 0.1  # as a share of the last update's time
_ONLY_SIGNS = ("value_size", "reward_share", "cut_share", "action_size")
log = logging.getLogger("pronk")


class BatchSource(Protocol):
    def take(self, timeout_seconds: float) -> Sequence[Batch]:
        """The next batch by policy, if it comes in time. It is valid until the next `publish`."""
        ...


class WeightSink(Protocol):
    def publish(self, version: int, block: Callable[[], bytes]) -> None:
        """`block` may wait for a GPU, so it is best called on another thread."""


class Learner:
    def __init__(
        self,
        trainers: Sequence[Trainer],
        progress: Progress,
        source: BatchSource,
        sink: WeightSink,
        started: float,
    ) -> None:
        """Each policy has a trainer. `started` is when this process began the run."""
        self.trainers, self.trainer, self.progress = trainers, trainers[0], progress
        self.settings = self.trainer.settings
        progress.prepare(self.settings, self.trainer.model.spaces)
        self.override({})
        self._source, self._sink = source, sink
        self.timer = PhaseTimer("wait")
        self._weights = weights_layout(self.settings, [trainer.model for trainer in trainers])
        self._clock_origin = started - progress.seconds
        self._stopwatch = Stopwatch(progress, self.settings.max_lag)
        self._bad_updates, self._told_of_gamma = 0, False
        self._last_update = 0.0, 0.0
        """When it began and when it ended."""
        self.unseen_info = {*self.settings.log_info, *self.settings.info.measured}
        self._recent: defaultdict[str, list[float]] = defaultdict(list)
        self._publish()

    @property
    def warm(self) -> bool:
        return self._stopwatch.warm

    def step(self, timeout_seconds: float = 0.1) -> None:
        """Make one update, if a batch comes in time."""
        self.timer.enter("wait")
        if batches := self._source.take(timeout_seconds):
            self.timer.enter("update")
            version, began = self.progress.version, time.monotonic()
            budget = self._budget(began)
            if (sized := batches[0].settings) and sized is not self.settings:
                self.settings = sized
                for trainer in self.trainers:
                    trainer.resize(sized)
            if self.progress.exploration.has_failed(self.progress.return_curves):
                log.info("The policy no longer earns what it did, so it explores again.")
                budget = budget._replace(explored=budget.done)
                for batch in batches:
                    self.trainers[batch.policy].algorithm.explore_again(batch, budget)
            self.progress.exploration.explored = budget.explored
            # Every policy's update is queued before the first is waited for.
            results = [self.trainers[x.policy].update(x, version, budget) for x in batches]
            for batch, statistics in zip(batches, results, strict=True):
                trainer = self.trainers[batch.policy]
                trainer.require_sound()  # This waits for a GPU, whose time is so charged here.
                self._record_update(
                    dict(zip(trainer.statistics, statistics.tolist(), strict=True)), batch.policy
                )
            self._record_data(batches)
            self.timer.enter("publish")
            self._publish()
            self._last_update = began, time.monotonic()
        self.timer.enter("report")
        self.progress.seconds = time.monotonic() - self._clock_origin
        if self.settings.compile == "first":  # That pause is no part of the budget of seconds.
            self.progress.seconds -= sum(
                x.algorithm.compiling.seconds_paused for x in self.trainers
            )

    def _budget(self, now: float) -> Budget:
        """Time stays out of it in a deterministic run."""
        settings, progress = self.settings, self.progress
        by_steps = progress.steps / settings.steps if settings.steps else 0.0
        timed = settings.seconds and not (settings.deterministic and settings.steps)
        by_time = progress.seconds / settings.seconds if settings.seconds and timed else 0.0
        done = max(by_steps, by_time)
        length = fmean(progress.lengths[-RECENT_EPISODES:] or [0]) if settings.limit else 0.0
        episodes = settings.batch_steps / max(1, length)
        aims = [aim_under(x, progress.costs[key], episodes) for key, x in settings.limits.items()]
        began, ended = self._last_update
        hurried = now - ended < _NO_WAIT * (ended - began)
        return Budget(done, max(done, progress.exploration.explored), length, aims, hurried)

    def override(self, values: Mapping[str, float]) -> None:
        self.progress.overrides.update(values)
        for trainer in self.trainers:
            trainer.overrides = self.progress.overrides

    def take_averages(self) -> dict[str, float]:
        """The update's statistics, the lag and `info/` numbers since the last call."""
        recent, self._recent = self._recent, defaultdict(list)
        return {name: fmean(values) for name, values in recent.items()}

    def weights_sha256(self) -> str:
        return tensors_sha256(of_all_policies(x.model.state_dict() for x in self.trainers))

    def _publish(self) -> None:
        self._sink.publish(self.progress.version, read_back(self._weights.pack()))

    def _record_data(self, batches: Sequence[Batch]) -> None:
        self._stopwatch.lap(sum(batch.steps for batch in batches), time.monotonic())
        self.progress.add(batches)
        for batch in batches:
            self._recent["lag"].append(float(batch.lags.mean()))
            for key, value in (item for header in batch.headers for item in header.info.items()):
                self.unseen_info.discard(self.settings.info.asked_as(key) or key)
                self._recent[key if key.startswith(EPISODE) else f"info/{key}"].append(value)

    def _record_update(self, statistics: dict[str, float], policy: int) -> None:
        if not policy:  # Entropies of unlike actions cannot be blended.
            self.progress.add_signs(statistics)
        if statistics.get("gamma", 1) < self.settings.gamma - 1e-4 and not self._told_of_gamma:
            self._told_of_gamma = True
            log.info(
                "A time limit keeps episodes short, so the discount is now %.3f. "
                "--no-fit-horizon keeps gamma.",
                statistics["gamma"],
            )
        for name, value in statistics.items():
            if math.isfinite(value) and name not in _ONLY_SIGNS:
                self._recent[name].append(value)
        self._bad_updates = (
            0 if math.isfinite(statistics.get("grad_norm", 0)) else self._bad_updates + 1
        )
        if self._bad_updates >= _MOST_BAD_UPDATES:
            raise RunError(
                f"The gradient was not finite in {_MOST_BAD_UPDATES} batches in a row, and those "
                f"steps were skipped. {remedy_for_overflow(self.settings)}"
            )
