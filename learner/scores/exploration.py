"""Whether a trained policy still works once its task has changed, or must explore again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .curve import Curve
from .sums import Sums


@dataclass
class Exploration:
    explored: float = 0.0
    """As in `Budget`."""
    earned: list[Sums] = field(default_factory=list)
    """For each task, the last episodes before the change. It is empty once they are judged."""
    spreads: list[float] = field(default_factory=list)
    """The standard deviation of all the returns before it, which grows with what was learned."""

    def expect(self, curves: Sequence[Curve]) -> None:
        """The task is about to change, and these are its curves so far."""
        if curves and all(curve.newest().episodes.count for curve in curves):
            self.earned = [curve.newest().episodes for curve in curves]
            self.spreads = [curve.whole.spread for curve in curves]

    def has_failed(self, curves: Sequence[Curve]) -> bool:
        """True once, if the first episodes of a task have fallen by more than that spread."""
        if not (self.earned and all(curve.has_begun for curve in curves)):
            return False
        tasks = zip(self.earned, self.spreads, curves, strict=False)
        failed = any(then.exceeds(now.first, spread) for then, spread, now in tasks)
        self.earned, self.spreads = [], []
        return failed
