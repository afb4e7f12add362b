"""Several tasks as one group, each with equally many environments."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...protocol.wire.unroll import RESET
from ...system.errors import ConfigError
from .group import EnvGroup


class TaskGroup(EnvGroup):
    def __init__(self, names: Sequence[str], parts: Sequence[EnvGroup]) -> None:
        first = parts[0]
        for name, part in zip(names, parts, strict=True):
            if difference := first.spaces.difference(part.spaces):
                raise ConfigError(
                    f"{name} cannot share a network with {names[0]}: {difference}. "
                    "Make the spaces equal with a wrapper, or train the two apart."
                )
            if part.size != first.size:
                raise ConfigError(
                    f"{name} holds {part.size} environments and {names[0]} {first.size}, so they "
                    "would not get equal shares. Have vector environments take num_envs."
                )
        super().__init__(first.spaces, len(parts) * first.size, first.info.keys)
        self.parts, self._each = parts, first.size
        self.tasks = np.arange(self.size)[:, None] // first.size
        for part in parts:
            self.notices |= part.notices
            part.notices, part.info = self.notices, self.info.for_part()
        self._gather()

    @property
    def members(self) -> Sequence[Any]:
        return [member for part in self.parts for member in part.members]

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        for index, part in enumerate(self.parts):
            rows = slice(index * self._each, (index + 1) * self._each)
            part.step(discrete[rows], continuous[rows])
        self._gather()

    def measures(self) -> list[list[float]]:
        return [row for part in self.parts for row in part.measures()]

    def render(self) -> np.ndarray | None:
        return self.parts[0].render()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for part in self.parts:
                stack.callback(part.close)

    def _gather(self) -> None:
        self.finals.clear()
        for index, part in enumerate(self.parts):
            rows = slice(start := index * self._each, start + self._each)
            for whole, own in zip(self.observations, part.observations, strict=True):
                whole[rows] = own
            self.rewards[rows], self.flags[rows] = part.rewards, part.flags
            self.finals |= {start + row: final for row, final in part.finals.items()}
            for row in np.flatnonzero(part.flags & RESET).tolist() if self.info.keys else ():
                self.info.last[start + row] = part.info.last.get(row, {})
            if self._masks is not None:
                self._masks[rows] = part.masks
