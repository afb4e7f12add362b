"""Cutting episodes early in a run: to keep them short, or to put them out of step."""

import numpy as np

from ...protocol.wire.unroll import RESET
from .group import GIVEN_UP, EnvGroup

_START_STEPS, _SHORT_STEPS, _SHARE_LEFT_WHOLE = 8192, 128, 1 / 8


class ShortStart:
    """Cuts the episodes of a group's first steps, at evenly spread times."""

    def __init__(self, group: EnvGroup, envs: int, rng: np.random.Generator) -> None:
        """The run has `envs` environments, among which the start's steps are divided."""
        self._group, self._steps_left = group, _START_STEPS // envs * group.can_cut
        shares = _spread(group.size, rng)
        self._ages, self._short = (_SHORT_STEPS * shares).astype(int), shares >= _SHARE_LEFT_WHOLE

    @property
    def done(self) -> bool:
        return self._steps_left <= 0

    def after_step(self) -> None:
        group, self._steps_left = self._group, self._steps_left - 1
        self._ages += 1
        due = self._short & (self._ages >= _SHORT_STEPS) & (group.flags == 0)
        due &= self._steps_left >= 0
        for index in np.flatnonzero(due).tolist():
            _cut(group, index)
        self._ages[group.flags & RESET > 0] = 0


class Stagger:
    """Episodes that begin together and outlast an unroll give batches that each show one phase of
    the task. The network then forgets the start of an episode while it learns the end.

    So if most first episodes end at the same step, each second one is cut at another point.
    """

    def __init__(self, group: EnvGroup, unroll_steps: int, rng: np.random.Generator) -> None:
        self._group, self._unroll_steps, self._steps = group, unroll_steps, 0
        self._shares = _spread(group.size, rng)
        self._in_first = np.full(group.size, group.can_cut and group.size > 1)
        self._cuts: dict[int, int] = {}

    @property
    def done(self) -> bool:
        return not self._cuts and 2 * self._in_first.sum() <= self._group.size

    def after_step(self) -> None:
        group, self._steps = self._group, self._steps + 1
        for index, step in list(self._cuts.items()):
            if step <= self._steps and not group.flags[index]:
                del self._cuts[index]
                _cut(group, index)
        ended = self._in_first & (group.flags & RESET > 0)
        self._in_first &= ~ended
        if 2 * ended.sum() > group.size and self._steps > self._unroll_steps:
            steps = self._steps + np.ceil(self._steps * self._shares).astype(int)
            self._cuts = dict(enumerate(steps.tolist()))


def _spread(count: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spaced shares between 0 and 1."""
    return (np.arange(count) + rng.random()) / count


def _cut(group: EnvGroup, index: int) -> None:
    group.end_here(index)
    group.flags[index] |= GIVEN_UP
