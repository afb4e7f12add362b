"""A whole run's returns in bounded memory, and whether they rise or fall beyond their noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_MOST_BLOCKS = 60
_LEAST_EPISODES = 10
_STRETCHES = 5
_STANDARD_ERRORS = 3.0
_LEAST_RISE, _LEAST_FALL = 0.05, 0.25  # as shares of the range that the returns have covered

State = Literal["unknown", "improving", "flat", "falling"]


@dataclass(frozen=True)
class Sums:
    """Of the returns of some episodes."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @staticmethod
    def of(returns: list[float]) -> "Sums":
        return Sums(len(returns), sum(returns), sum(x * x for x in returns))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance(self) -> float:
        return max(0.0, self.squares - self.total * self.mean) / max(1, self.count - 1)

    def exceeds(self, other: "Sums", margin: float = 0.0) -> bool:
        """Whether its mean is higher, by more than the margin and more than the noise."""
        noise = math.sqrt(self.variance / self.count + other.variance / other.count)
        rounding = 1e-6 * abs(self.mean)
        return self.mean - other.mean > max(_STANDARD_ERRORS * noise, margin, rounding)


class Trend(NamedTuple):
    state: State
    rose: bool = False
    """Whether any stretch lay above the first episodes."""
    before: float = 0.0
    """What `now` is compared with: the peak if it is falling, the start if it is flat."""
    now: float = 0.0
    constant: bool = False
    """Whether every episode had the same return."""


@dataclass
class Curve:
    """Blocks of equally many steps. Pairs merge as the run grows."""

    from_scratch: bool = True
    block_steps: int = 0
    steps: int = 0
    blocks: list[Sums] = field(default_factory=list)
    first: Sums = Sums()

    def add(self, steps: int, returns: list[float]) -> None:
        """Take in the episodes that ended in some further steps."""
        self.block_steps = self.block_steps or max(1, steps)
        while (index := self.steps // self.block_steps) >= _MOST_BLOCKS:
            pairs = (self.blocks[i : i + 2] for i in range(0, len(self.blocks), 2))
            self.blocks, self.block_steps = [sum(x, Sums()) for x in pairs], 2 * self.block_steps
        self.steps += steps
        self.blocks += [Sums()] * (index + 1 - len(self.blocks))
        self.blocks[index] += Sums.of(returns)
        if self.first.count < _LEAST_EPISODES:
            self.first += Sums.of(returns)

    def trend(self) -> Trend:
        """Compare the last fifth of the run with the one before, with the best and the start."""
        stretches = _stretches(reversed(self.blocks), -(-len(self.blocks) // _STRETCHES))
        if len(stretches) < 3:
            return Trend("unknown")
        now, previous, first = stretches[0], stretches[1], self.first
        peak = max([*stretches, first], key=lambda stretch: stretch.mean - _error(stretch))
        means = [stretch.mean for stretch in (*stretches, first)]
        span, rose = max(means) - min(means), peak.exceeds(first)
        if peak.exceeds(now, _LEAST_FALL * span) and not now.exceeds(previous, _LEAST_FALL * span):
            return Trend("falling", rose, peak.mean, now.mean)
        if now.exceeds(previous, _LEAST_RISE * span):
            return Trend("improving", True, previous.mean, now.mean)
        late, early = now + previous, sum(stretches[2:4], Sums())  # A slow rise needs more time.
        if (
            late.exceeds(early, _LEAST_RISE * span)
            and now.mean - previous.mean > _LEAST_RISE * span
        ):
            return Trend("improving", True, early.mean, now.mean)
        whole = sum(stretches, first)
        constant = math.sqrt(whole.variance) <= 1e-6 * abs(whole.mean)
        return Trend("flat", rose, first.mean, now.mean, constant)


def _error(sums: Sums) -> float:
    return math.sqrt(sums.variance / sums.count)


def _stretches(blocks: Iterable[Sums], least_blocks: int) -> list[Sums]:
    """Runs of blocks, each with enough episodes to have a mean."""
    stretches, sums, length = [], Sums(), 0
    for block in blocks:
        sums, length = sums + block, length + 1
        if length >= least_blocks and sums.count >= _LEAST_EPISODES:
            stretches.append(sums)
            sums, length = Sums(), 0
    return stretches
