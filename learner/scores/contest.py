"""Finding, by the training episodes, an earlier policy that was better than the latest one."""

import itertools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

from .curve import MOST_BLOCKS, Curve, Stretch
from .sums import Lead, Sums

Policy = TypeVar("Policy")
_MOST_WAITING = 8
_CAUTION = 2.0  # The champion has the highest score less this many standard errors.


class Standing(NamedTuple):
    choosing: list[Sums]
    """For each task, the episodes by which the policy is compared. Empty if there are too few."""
    score: float | None
    """The mean of the other episodes, which played no part in any choice."""
    excess: float = 0.0
    """How far it is over its limits. That counts before any return."""

    @staticmethod
    def of(stretches: Sequence[Stretch], excess: float = 0.0) -> "Standing":
        scores = [x.reported for x in stretches if x.reported is not None]
        return Standing(
            [x.choosing for x in stretches] if all(x.enough for x in stretches) else [],
            fmean(scores) if scores and len(scores) == len(stretches) else None,
            excess,
        )


class Contest(Generic[Policy]):
    """Snapshots wait here until the episodes that began around them have been counted."""

    def __init__(
        self, curves: Sequence[Curve], excess_at: Callable[[int | None], float] = lambda _: 0.0
    ) -> None:
        self.curves, self._excess_at = curves, excess_at
        self.champion: tuple[Policy, Standing] | None = None
        self._waiting: dict[int, Policy] = {}
        self._due = 0

    def follow(self, steps: int, snapshot: Callable[[], Policy]) -> None:
        """`steps` is where on the curves the present policy's episodes will lie."""
        if steps >= self._due:
            first = self.curves[0]
            self._due = steps + max(1, first.block_steps, (steps - first.start) // MOST_BLOCKS)
            self._waiting[steps] = snapshot()
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[most_redundant(list(self._waiting))]
        for at in list(self._waiting):
            stretches = [curve.worse_side(at) for curve in self.curves]
            if not all(x.complete for x in stretches):
                break
            self._challenge(self._waiting.pop(at), Standing.of(stretches, self._excess_at(at)))

    def result(self) -> tuple[Policy | None, Standing]:
        """The best policy, for which None stands if it is the latest, and its standing."""
        latest = Standing.of([curve.newest() for curve in self.curves], self._excess_at(None))
        if self.champion and (
            not latest.choosing or self._lead(self.champion[1], latest).beyond_noise
        ):
            return self.champion
        return None, latest

    def _challenge(self, policy: Policy, standing: Standing) -> None:
        if self.champion:
            lead = self._lead(self.champion[1], standing)
            if lead.size > _CAUTION * (lead.own_error - lead.other_error):
                return
        self.champion = policy, standing

    def _lead(self, own: Standing, other: Standing) -> Lead:
        if own.excess != other.excess:
            return Lead.decisive(own.excess < other.excess)
        pairs = list(zip(own.choosing, other.choosing, strict=True))
        spreads = [
            curve.whole.spread or (ours + theirs).spread
            for curve, (ours, theirs) in zip(self.curves, pairs, strict=True)
        ]
        return Lead.over_tasks([Lead.between(*pair) for pair in pairs], spreads)


def most_redundant(times: list[int]) -> int:
    """The time whose neighbours are closest together, and which is thus the best to drop.

    It is never the newest.
    """
    gaps = [later - earlier for earlier, later in itertools.pairwise([0, *times])]
    return times[min(range(len(times) - 1), key=lambda i: gaps[i] + gaps[i + 1])]
