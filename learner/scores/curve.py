"""A whole run's returns in bounded memory, and whether they rise or fall beyond their noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from .returns import MEAN_EPISODES, RECENT_EPISODES
from .sums import Lead, Sums

MOST_BLOCKS = 60
_LEAST_EPISODES = 10
_STRETCHES = 5
_LEAST_RISE, _LEAST_FALL, _MOST_LEVEL_RISE = 0.05, 0.25, 0.1  # as shares of the range covered
_BOUND_ERRORS = 2.0  # A confidence bound lies this many standard errors from the mean.
_FALL_ERRORS = 4.5
_PROOF_EPISODES, _PROOF_BLOCKS, _SLOW_PROOF_EPISODES = 100, 2, 30

State = Literal["unknown", "improving", "flat", "falling"]


class Trend(NamedTuple):
    state: State
    rose: bool = False
    """Whether any stretch lay above the first episodes."""
    before: float = 0.0
    """What `now` is compared with: the peak if it is falling, the start if it is flat."""
    now: float = 0.0
    constant: bool = False
    """Whether every episode had the same return."""
    doubtful: bool = False
    """It rose, and its latest episodes neither show a further rise nor rule one out."""


class Stretch(NamedTuple):
    """The episodes of some neighbouring blocks."""

    episodes: Sums
    choosing: Sums
    """Every second one of the episodes. Only these are used to choose the best policy."""
    complete: bool = False
    """Whether there are enough, and every episode that began in those blocks is among them."""

    @property
    def enough(self) -> bool:
        return self.choosing.count >= RECENT_EPISODES // 2

    @property
    def reported(self) -> float | None:
        """The mean return of the episodes that play no part in choosing the best policy."""
        count = self.episodes.count - self.choosing.count
        return (self.episodes.total - self.choosing.total) / count if count > 0 else None


@dataclass
class Curve:
    """Episodes by when they began, in blocks of equally many steps. Pairs merge as it grows."""

    from_scratch: bool = True
    block_steps: int = 0
    steps: int = 0
    """For how many steps after `start` every episode has been counted."""
    blocks: list[Sums] = field(default_factory=list)
    first: Sums = field(default_factory=Sums)
    start: int = 0
    """The run's steps at which it begins."""
    choosing: list[Sums] = field(default_factory=list)
    """Every second episode of each block."""

    def add(self, began: np.ndarray, returns: np.ndarray, complete_steps: float) -> None:
        """Take in episodes, in order, with the run's steps at which they began."""
        self.block_steps = max(1, self.block_steps)
        self.steps = max(self.steps, int(complete_steps) - self.start)
        while self.steps > MOST_BLOCKS * self.block_steps:
            self.blocks, self.choosing = _merged(self.blocks), _merged(self.choosing)
            self.block_steps *= 2
        count = max(1, -(-self.steps // self.block_steps))
        for blocks in self.blocks, self.choosing:
            blocks += [Sums()] * (count - len(blocks))
        if not len(returns):
            return
        places = ((began - self.start) // self.block_steps).clip(0, count - 1)
        chooses = (np.arange(len(returns)) + sum(x.count for x in self.blocks)) % 2 == 1
        for index in np.unique(places).astype(int).tolist():
            self.blocks[index] += Sums.of(returns[places == index])
            self.choosing[index] += Sums.of(returns[(places == index) & chooses])
        if not self.has_begun:
            self.first += Sums.of(returns[:MEAN_EPISODES])

    @property
    def has_begun(self) -> bool:
        """Whether `first` has all its episodes."""
        return self.first.count >= _LEAST_EPISODES

    @property
    def whole(self) -> Sums:
        return sum(self.blocks, Sums())

    def around(self, steps: float) -> Stretch:
        """The fewest blocks on both sides of that point of the run that hold enough episodes."""
        size, end = max(1, self.block_steps), len(self.blocks)
        centre = min(max(0, round((steps - self.start) / size)), end)
        return self._first_enough((max(0, centre - x), centre + x) for x in range(1, end + 1))

    def worse_side(self, steps: float) -> Stretch:
        """The lower of the stretches that end and begin at that point of the run.

        A policy that first acted there may differ much from the one before it or the one after it,
        and must not be credited with their episodes.
        """
        size, end = max(1, self.block_steps), len(self.blocks)
        edge = max(0, math.ceil((steps - self.start) / size))
        before = self._first_enough((low, edge) for low in reversed(range(min(edge, end))))
        after = self._first_enough((edge, high + 1) for high in range(edge, end))
        sides = [side for side in (before, after) if side.enough] or [before]
        return min(sides, key=lambda x: x.enough and x.choosing.mean)._replace(
            complete=after.complete
        )

    def _first_enough(self, spans: Iterable[tuple[int, int]]) -> Stretch:
        """The first of these spans of blocks that holds enough episodes, or else the last."""
        found = Stretch(Sums(), Sums())
        for low, high in spans:
            found = Stretch(
                sum(self.blocks[low:high], Sums()), sum(self.choosing[low:high], Sums())
            )
            if found.enough:
                return found._replace(complete=high * self.block_steps <= self.steps)
        return found

    def newest(self) -> Stretch:
        """The last block may have only just begun, so this holds the one before it too."""
        return self.around(self.start + (len(self.blocks) - 1) * self.block_steps)

    def gain(self) -> float | None:
        """How far the newest episodes lie above the first, in standard deviations of them all."""
        if not (self.first.count and (now := self.newest().episodes).count):
            return None
        return (now.mean - self.first.mean) / spread if (spread := self.whole.spread) else 0.0

    def has_reached(self, aim: float) -> bool:
        """Whether the lower confidence bound of the newest episodes is at least `aim`."""
        sums, filled = Sums(), 0
        for length, block in enumerate(reversed(self.blocks), 1):
            sums, filled = sums + block, filled + bool(block.count)
            many = sums.count >= _PROOF_EPISODES and filled >= _PROOF_BLOCKS
            lasting = filled >= _PROOF_BLOCKS and length * _STRETCHES >= len(self.blocks)
            if many or (lasting and sums.count >= _SLOW_PROOF_EPISODES):
                rounding = 1e-8 * abs(aim)
                return sums.mean - _BOUND_ERRORS * sums.error >= aim - rounding
        return False

    def trend(self) -> Trend:
        """Compare the last fifth of the run with the earlier ones and with the start."""
        stretches = _stretches(reversed(self.blocks), -(-len(self.blocks) // _STRETCHES))
        if len(stretches) < 3:
            return Trend("unknown")
        now, previous, first = stretches[0], stretches[1], self.first
        peak = max([*stretches, first], key=lambda stretch: stretch.mean - stretch.error)
        means = [stretch.mean for stretch in (*stretches, first)]
        span, rose = max(means) - min(means), peak.exceeds(first)
        # The peak is the luckiest of several stretches, and the verdict is taken again and again.
        fall = Lead.between(peak, now)
        margin = max(
            _LEAST_FALL * span, _FALL_ERRORS * math.hypot(fall.own_error, fall.other_error)
        )
        if peak.exceeds(now, margin) and not now.exceeds(previous, _LEAST_FALL * span):
            return Trend("falling", rose, peak.mean, now.mean)
        if now.exceeds(previous, _LEAST_RISE * span):
            return Trend("improving", True, previous.mean, now.mean)
        late, early = now + previous, sum(stretches[2:4], Sums())  # A slow rise needs more time.
        if (
            late.exceeds(early, _LEAST_RISE * span)
            and now.mean - previous.mean > _LEAST_RISE * span
        ):
            return Trend("improving", True, early.mean, now.mean)
        middle = stretches[len(stretches) // 2]
        if now.exceeds(middle, _MOST_LEVEL_RISE * span):
            return Trend("improving", True, middle.mean, now.mean)
        most_rise = now.mean - middle.mean + _BOUND_ERRORS * math.hypot(now.error, middle.error)
        if rose and most_rise >= _MOST_LEVEL_RISE * span:
            return Trend("improving", True, first.mean, now.mean, doubtful=True)
        return Trend("flat", rose, first.mean, now.mean, constant=not self.whole.spread)


def mean_points(curves: Sequence[Curve]) -> list[list[float]]:
    """Steps and mean returns, for each block in which all the curves have an episode."""
    first = curves[0]
    return [
        [first.start + round((index + 0.5) * first.block_steps), fmean(x.mean for x in blocks)]
        for index, blocks in enumerate(zip(*(curve.blocks for curve in curves), strict=False))
        if all(x.count for x in blocks)
    ]


def _merged(blocks: list[Sums]) -> list[Sums]:
    return [sum(blocks[i : i + 2], Sums()) for i in range(0, len(blocks), 2)]


def _stretches(blocks: Iterable[Sums], least_blocks: int) -> list[Sums]:
    """Runs of blocks, each with enough episodes to have a mean."""
    stretches, sums, length = [], Sums(), 0
    for block in blocks:
        sums, length = sums + block, length + 1
        if length >= least_blocks and sums.count >= _LEAST_EPISODES:
            stretches.append(sums)
            sums, length = Sums(), 0
    return stretches
