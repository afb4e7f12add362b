"""The latest returns of one task or one role."""

from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

MEAN_EPISODES = 100
RECENT_EPISODES = 20


def latest(kept: list[float], new: np.ndarray) -> list[float]:
    return [*kept, *new[-MEAN_EPISODES:].tolist()][-MEAN_EPISODES:]


@dataclass
class LatestReturns:
    weight: int = 1
    """Its weight in the run's mean return, which for a role is its number of agents."""
    steps: int = 0
    episodes: int = 0
    returns: list[float] = field(default_factory=list)

    def mean(self, episodes: int) -> float | None:
        return fmean(self.returns[-episodes:]) if self.returns else None

    def figures(self) -> dict[str, float | None]:
        return {
            "episodes": self.episodes,
            "mean_return": self.mean(MEAN_EPISODES),
            "recent_return": self.mean(RECENT_EPISODES),
        }
