"""Whether training has lately lowered a task's return, which shifts weight to the long trace."""

from dataclasses import dataclass, field

import numpy as np

from .returns import MEAN_EPISODES, RECENT_EPISODES
from .sums import STANDARD_ERRORS, Sums

_RISE, _FADE, _KEPT_AT_A_NEW_BEST = 0.25, 0.0125, 0.7  # for each batch
_FIRST_BATCHES = 16  # Until the values have had these, a fall says nothing about lasting errors.


@dataclass
class Setback:
    depth: float = 0.0
    """From 0 to 1. It grows while the return is clearly under its best, and otherwise fades."""
    best: float | None = None
    """The highest that the recent mean has been, less its noise."""
    recent: list[float] = field(default_factory=list)
    batches: int = 0

    def add(self, returns: np.ndarray) -> None:
        """Call after each batch, with the returns of the episodes that it completed."""
        self.batches += 1
        new = returns[-MEAN_EPISODES:].tolist()
        self.recent = [*self.recent, *new][-max(RECENT_EPISODES, len(new)) :]
        if len(self.recent) < RECENT_EPISODES:
            return
        now = Sums.of(self.recent)
        noise = STANDARD_ERRORS * now.error
        if self.best is None or now.mean - noise > self.best:
            self.best = now.mean - noise
            self.depth *= _KEPT_AT_A_NEW_BEST
        elif now.mean + noise < self.best and self.batches > _FIRST_BATCHES:
            self.depth = min(1.0, self.depth + _RISE)
        else:
            self.depth = max(0.0, self.depth - _FADE)
