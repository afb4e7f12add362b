"""The learner's loop: take a batch, update, publish."""

import math
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import torch

from ..policy._checkpoint import Checkpoint
from ..policy._model import Model
from ..policy._weights import WeightsLayout, tensors_sha256
from ..protocol._config import Config
from ..protocol._errors import ConfigError, RunError
from ..protocol._spaces import Spaces
from ..protocol._timing import PhaseTimer
from ._batch import Batch
from ._device import read_back
from ._hub import HostView, Hub
from ._intake import Intake
from ._keeper import Keeper
from ._progress import Progress
from ._roster import Roster
from ._trainer import STATISTICS, Trainer

_WARM_UP_BATCHES = 2
_MOST_BAD_UPDATES = 20


def starting_model(config: Config, spaces: Spaces, source: Checkpoint | None) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        model = Model(config, spaces)
        if source is None:
            model.initialise()
            return model
    if difference := source.spaces.difference(spaces):
        raise ConfigError(f"{config.env} does not fit the saved policy: {difference}.")
    try:
        model.load_state_dict(source.model)
    except RuntimeError as error:
        raise ConfigError(
            f"The saved policy has another network: {str(error).splitlines()[1].strip()[:200]} "
            "Use the network, hidden and lstm settings that it was trained with."
        ) from None
    return model


class Learner:
    def __init__(
        self, trainer: Trainer, progress: Progress, run: Path, cpu_share: float, started: float
    ) -> None:
        """`started` is when this process began the run, on the monotonic clock."""
        self.config, self.trainer, self.progress = trainer.config, trainer, progress
        config = self.config
        roster = Roster(config, cpu_share, progress.resumes)
        intake = Intake(config, trainer.model.spaces, roster, progress.version)
        intake.totals = Counter(progress.counts)
        self.hub = Hub(config, intake, trainer.device)
        self.keeper = Keeper(run, trainer, progress)
        self.timer = PhaseTimer("wait")
        self._weights = WeightsLayout(trainer.model, narrow=config.precision == "auto")
        self._clock_origin = started - progress.seconds
        self._first_version = progress.version
        self._last_update = started
        self._bad_updates = 0
        self._recent: defaultdict[str, list[float]] = defaultdict(list)
        self._publish()

    @property
    def weights_bytes(self) -> int:
        return self._weights.size

    @property
    def warm(self) -> bool:
        return self.progress.version - self._first_version >= _WARM_UP_BATCHES

    def step(self, timeout_seconds: float = 0.1) -> None:
        """Make one update, if a batch comes in time."""
        self.timer.enter("wait")
        if batch := self.hub.take(timeout_seconds):
            self.timer.enter("update")
            # Reading the statistics waits for a GPU, so its time is charged to this phase.
            statistics = self.trainer.update(batch, self.progress.version, self.fraction_done())
            self._record(batch, dict(zip(STATISTICS, statistics.tolist(), strict=True)))
            self.timer.enter("publish")
            self._publish()
            self.keeper.note_best()
        self.timer.enter("report")
        self.progress.seconds = time.monotonic() - self._clock_origin

    def fraction_done(self) -> float:
        """How much of the budget is spent. Time stays out of it in a deterministic run."""
        config, progress = self.config, self.progress
        by_steps = progress.steps / config.steps if config.steps else 0.0
        timed = config.seconds and not (config.deterministic and config.steps)
        return max(by_steps, progress.seconds / config.seconds if config.seconds and timed else 0.0)

    def goal_reached(self) -> str | None:
        """The name of the setting that ends the run, once one does."""
        config, progress = self.config, self.progress
        score = progress.proven_return
        if (
            score is not None
            and config.stop_at_return is not None
            and score >= config.stop_at_return
        ):
            return "stop_at_return"
        if config.steps is not None and progress.steps >= config.steps:
            return "steps"
        return "seconds" if config.seconds and progress.seconds >= config.seconds else None

    def take_averages(self) -> dict[str, float]:
        """The update's statistics, the lag and `info/` numbers since the last call."""
        recent, self._recent = self._recent, defaultdict(list)
        return {name: fmean(values) for name, values in recent.items()}

    def catch_up(self) -> list[HostView]:
        """Bring the hub's counters into `progress`, and return its hosts."""
        counts, hosts = self.hub.view()
        self.progress.counts = {name: int(count) for name, count in counts.items()}
        return hosts

    def save(self) -> Path:
        self.catch_up()
        return self.keeper.save()

    def weights_sha256(self) -> str:
        return tensors_sha256(self.trainer.model.state_dict())

    def _publish(self) -> None:
        self.hub.publish(self.progress.version, read_back(self._weights.pack()))

    def _record(self, batch: Batch, statistics: dict[str, float]) -> None:
        now = time.monotonic()
        if self.warm:
            self.progress.timed_steps += batch.steps
            self.progress.timed_seconds += now - self._last_update
        self._last_update = now
        self.progress.add(batch)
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
