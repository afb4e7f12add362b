"""The learner's loop: take a batch, update, publish."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Protocol

from ..policy.weights import WeightsLayout, tensors_sha256
from ..protocol.errors import RunError
from ..protocol.system.timing import PhaseTimer
from .algorithms.trainer import STATISTICS, Trainer
from .data.batch import Batch
from .device.choice import read_back
from .progress import Progress

_WARM_UP_BATCHES = 2
_MOST_BAD_UPDATES = 20


class BatchSource(Protocol):
    def take(self, timeout_seconds: float) -> Batch | None:
        """The next batch, if it comes in time. It is valid until the next `publish`."""


class WeightSink(Protocol):
    def publish(self, version: int, block: Callable[[], bytes]) -> None:
        """`block` may wait for a GPU, so it is best called on another thread."""


class Learner:
    def __init__(
        self,
        trainer: Trainer,
        progress: Progress,
        source: BatchSource,
        sink: WeightSink,
        started: float,
    ) -> None:
        """`started` is when this process began the run, on the monotonic clock."""
        self.settings, self.trainer, self.progress = trainer.settings, trainer, progress
        self._source, self._sink = source, sink
        self.timer = PhaseTimer("wait")
        self._weights = WeightsLayout(trainer.model, narrow=self.settings.precision == "auto")
        self._clock_origin = started - progress.seconds
        self._first_version = progress.version
        self._last_update = started
        self._bad_updates = 0
        self.unseen_info = set(self.settings.log_info)
        self._recent: defaultdict[str, list[float]] = defaultdict(list)
        self._publish()

    @property
    def warm(self) -> bool:
        return self.progress.version - self._first_version >= _WARM_UP_BATCHES

    def step(self, timeout_seconds: float = 0.1) -> None:
        """Make one update, if a batch comes in time."""
        self.timer.enter("wait")
        if batch := self._source.take(timeout_seconds):
            self.timer.enter("update")
            # Reading the statistics waits for a GPU, so its time is charged to this phase.
            statistics = self.trainer.update(batch, self.progress.version, self.fraction_done())
            self.trainer.require_sound()
            self._record(batch, dict(zip(STATISTICS, statistics.tolist(), strict=True)))
            self.timer.enter("publish")
            self._publish()
        self.timer.enter("report")
        self.progress.seconds = time.monotonic() - self._clock_origin

    def fraction_done(self) -> float:
        """How much of the budget is spent. Time stays out of it in a deterministic run."""
        settings, progress = self.settings, self.progress
        by_steps = progress.steps / settings.steps if settings.steps else 0.0
        timed = settings.seconds and not (settings.deterministic and settings.steps)
        return max(
            by_steps, progress.seconds / settings.seconds if settings.seconds and timed else 0.0
        )

    def take_averages(self) -> dict[str, float]:
        """The update's statistics, the lag and `info/` numbers since the last call."""
        recent, self._recent = self._recent, defaultdict(list)
        return {name: fmean(values) for name, values in recent.items()}

    def weights_sha256(self) -> str:
        return tensors_sha256(self.trainer.model.state_dict())

    def _publish(self) -> None:
        self._sink.publish(self.progress.version, read_back(self._weights.pack()))

    def _record(self, batch: Batch, statistics: dict[str, float]) -> None:
        now = time.monotonic()
        if self.warm:
            self.progress.timed_steps += batch.steps
            self.progress.timed_seconds += now - self._last_update
        self._last_update = now
        self.progress.add(batch)
        self.unseen_info.difference_update(*batch.infos)
        infos = [(f"info/{key}", value) for info in batch.infos for key, value in info.items()]
        for name, value in [*statistics.items(), ("lag", float(batch.lags.mean())), *infos]:
            if math.isfinite(value):
                self._recent[name].append(value)
        self._bad_updates = 0 if math.isfinite(statistics["grad_norm"]) else self._bad_updates + 1
        if self._bad_updates >= _MOST_BAD_UPDATES:
            raise RunError(
                f"The gradient was not finite in {_MOST_BAD_UPDATES} batches in a row, and those "
                "steps were skipped. Lower learning_rate, or check your network."
            )
