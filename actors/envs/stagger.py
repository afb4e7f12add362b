"""Putting a group's episodes out of step, where they all have the same length."""

import numpy as np

from ...protocol.wire.unroll import RESET, TRUNCATED
from .group import GIVEN_UP, EnvGroup


class Stagger:
    """Episodes that begin together and outlast an unroll give batches that each show one phase of
    the task. The network then forgets the start of an episode while it learns the end.

    So if most first episodes end at the same step, each second one is cut at another point.
    """

    def __init__(self, group: EnvGroup, unroll_steps: int, rng: np.random.Generator) -> None:
        self._group, self._unroll_steps, self._steps = group, unroll_steps, 0
        self._shares = (np.arange(group.size) + rng.random()) / group.size
        self._in_first = np.full(group.size, group.can_cut and group.size > 1)
        self._cuts: dict[int, int] = {}

    @property
    def done(self) -> bool:
        return not self._cuts and 2 * self._in_first.sum() <= self._group.size

    def after_step(self) -> None:
        """Make any cut that is due, so that the step looks like one at a time limit."""
        group, self._steps = self._group, self._steps + 1
        for index, step in list(self._cuts.items()):
            if step <= self._steps and not group.flags[index]:
                del self._cuts[index]
                group.finals[index] = [array[index].copy() for array in group.observations]
                group.flags[index] = TRUNCATED | RESET | GIVEN_UP
                group.info.give_up_episode(index)
                group.cut(index)
        ended = self._in_first & (group.flags & RESET > 0)
        self._in_first &= ~ended
        if 2 * ended.sum() > group.size and self._steps > self._unroll_steps:
            steps = self._steps + np.ceil(self._steps * self._shares).astype(int)
            self._cuts = dict(enumerate(steps.tolist()))
