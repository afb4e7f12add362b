"""A run's counters and scores, which every checkpoint carries."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import msgspec

from ..protocol.config.resolved import Settings
from ..protocol.errors import ConfigError
from .data.batch import Batch

MEAN_EPISODES = 100
RECENT_EPISODES = 20


@dataclass
class Progress:
    steps: int = 0
    version: int = 0
    """Also the number of batches trained on."""
    seconds: float = 0.0
    resumes: int = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    """These two leave out start-up and the first two batches, of each resumption too."""
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[float] = field(default_factory=list)
    best_return: float | None = None
    lag_sum: float = 0.0
    lag_max: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """dropped_steps, invalid_steps, bad_messages and actor_restarts."""

    @staticmethod
    def stored(record: dict[str, Any]) -> "Progress":
        try:
            return msgspec.convert(record, Progress)
        except msgspec.ValidationError as error:
            raise ConfigError(f"The checkpoint's counters are damaged: {error}.") from None

    def goal_reached(self, settings: Settings) -> str | None:
        """The name of the setting that ends the run, once one does."""
        score, aim = self.proven_return, settings.stop_at_return
        if score is not None and aim is not None and score >= aim:
            return "stop_at_return"
        if settings.steps is not None and self.steps >= settings.steps:
            return "steps"
        return "seconds" if settings.seconds and self.seconds >= settings.seconds else None

    def add(self, batch: Batch) -> None:
        self.steps += batch.steps
        self.version += 1
        self.lag_sum += float(batch.lags.mean())
        self.lag_max = max(self.lag_max, int(batch.lags.max()))
        self.episodes += len(batch.episodes)
        returns, lengths = batch.episodes[-MEAN_EPISODES:].T.tolist()
        self.returns = (self.returns + returns)[-MEAN_EPISODES:]
        self.lengths = (self.lengths + lengths)[-MEAN_EPISODES:]

    @property
    def mean_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def recent_return(self) -> float | None:
        return fmean(self.returns[-RECENT_EPISODES:]) if self.returns else None

    @property
    def proven_return(self) -> float | None:
        """`recent_return`, once enough episodes have ended for it to count."""
        return self.recent_return if self.episodes >= RECENT_EPISODES else None

    def figures(self) -> dict[str, float | None]:
        """What the metrics and the summary have in common."""
        counts = ("dropped_steps", "invalid_steps", "bad_messages", "actor_restarts")
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "batches": self.version,
            "episodes": self.episodes,
            "mean_return": self.mean_return,
            "recent_return": self.recent_return,
            "mean_episode_steps": fmean(self.lengths) if self.lengths else None,
            "lag_max": self.lag_max,
            **{name: self.counts.get(name, 0) for name in counts},
        }
