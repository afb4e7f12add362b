"""The latest returns of one task or one role."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

MEAN_EPISODES = 100
RECENT_EPISODES = 20


def latest(kept: list[float], new: Iterable[float]) -> list[float]:
    return [*kept, *new][-MEAN_EPISODES:]


@dataclass
class LatestReturns:
    weight: int = 1
    """In the run's own mean: a role's number of agents."""
    steps: int = 0
    episodes: int = 0
    returns: list[float] = field(default_factory=list)

    def add(self, returns: list[float]) -> None:
        self.episodes += len(returns)
        self.returns = latest(self.returns, returns)

    def mean(self, episodes: int) -> float | None:
        return fmean(self.returns[-episodes:]) if self.returns else None

    def figures(self) -> dict[str, float | None]:
        return {
            "episodes": self.episodes,
            "mean_return": self.mean(MEAN_EPISODES),
            "recent_return": self.mean(RECENT_EPISODES),
        }
