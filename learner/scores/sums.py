"""The mean and the noise of some returns, and comparisons between two policies' returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

STANDARD_ERRORS = 3.0
"""A difference is beyond noise if it is larger than this many standard errors."""
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Sums:
    """Of the returns of some episodes."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @staticmethod
    def of(returns: Sequence[float] | np.ndarray) -> "Sums":
        array = np.asarray(returns, np.float64)
        return Sums(len(array), float(array.sum()), float(np.square(array).sum()))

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

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.sqrt(self.variance / self.count)

    @property
    def spread(self) -> float:
        """The standard deviation, or 0 if the returns differ only by rounding."""
        deviation = math.sqrt(self.variance) if self.count else 0.0
        return deviation if deviation and deviation > _ROUNDING * abs(self.mean) else 0.0

    def exceeds(self, other: "Sums", margin: float = 0.0) -> bool:
        """Whether its mean is higher, by more than the margin and more than the noise."""
        noise = STANDARD_ERRORS * math.hypot(self.error, other.error)
        return self.mean - other.mean > max(noise, margin, _ROUNDING * abs(self.mean))


class Lead(NamedTuple):
    """How far one policy is ahead of another, as a mean over tasks in units of their spreads."""

    size: float
    own_error: float
    other_error: float

    @property
    def beyond_noise(self) -> bool:
        noise = STANDARD_ERRORS * math.hypot(self.own_error, self.other_error)
        return self.size > max(noise, _ROUNDING)

    @staticmethod
    def decisive(ahead: bool) -> "Lead":
        return Lead(math.inf if ahead else -math.inf, 0.0, 0.0)

    @staticmethod
    def over_tasks(leads: Sequence["Lead"], spreads: Sequence[float]) -> "Lead":
        """From each task's lead in its own units. A task whose returns never vary has no say."""
        scaled = [[x / s if s else 0.0 for x in own] for own, s in zip(leads, spreads, strict=True)]
        sizes, *errors = zip(*scaled, strict=True)
        return Lead(fmean(sizes), *(math.hypot(*each) / len(leads) for each in errors))

    @staticmethod
    def between(own: Sums, other: Sums) -> "Lead":
        """A few episodes may all agree by luck, so no variance is taken below the pooled one."""
        pooled = fmean([own.variance, other.variance], [own.count, other.count])
        errors = (math.sqrt(max(x.variance, pooled) / x.count) for x in (own, other))
        return Lead(own.mean - other.mean, *errors)
