"""What the unroll loop needs of a group of environments."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...config.info_keys import InfoKeys
from ...protocol.spaces.masks import flat_mask, with_integers_as_choices, with_observed_mask
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import RESET, TERMINATED, TRUNCATED, is_sound
from ...system.errors import ConfigError, RunError
from .info import InfoLog
from .returned import Outgrown, unsound

BROKEN = 128
"""A flag that never reaches the wire: the step gave a NaN or an infinity, which was replaced."""
MOST_BROKEN_STEPS = 1000
"""A simulator that has diverged may never end its episode, so that is cut after so many of them."""
GIVEN_UP = 64
"""Another such flag: pronk itself cut the episode here, so its return does not count."""

Beat = Callable[[], None]


class Group(ABC):
    """What an actor builds for each group of its assignment."""

    def __init__(self, spaces: Spaces, size: int, info_keys: InfoKeys) -> None:
        self.spaces, self.size = spaces, size
        self.notices: dict[str, str] = {}
        """What the user should be told once, by topic."""
        self.info = InfoLog(info_keys, self.notices)
        self.stands_in = False
        """Whether an id's vector implementation takes the place of its single environments."""
        self.ignores_late_mask = True
        """Whether to pass over a mask that the spaces do not expect, instead of raising."""
        self.seeds: Iterator[int] = iter(())
        """Those of the next resets of single environments. Once they run out, none is given."""

    @property
    @abstractmethod
    def members(self) -> Sequence[Any]:
        """The objects that the user's code made."""

    @abstractmethod
    def render(self) -> np.ndarray | None:
        """A picture [height, width, 3] of the first environment."""

    @abstractmethod
    def close(self) -> None: ...

    def restart(self) -> None:
        """Give up every episode. Only a group that can hold a user's wrappers needs this."""
        raise NotImplementedError

    def _note_late_mask(self) -> None:
        if not self.ignores_late_mask:
            raise Outgrown(
                "info holds an action_mask now, but held none after reset or in the first random "
                "steps, so this run has no mask and would make illegal moves. Return the mask "
                "from reset too, with all ones where every action is legal, and start a new run.",
                _masked,
            )


class EnvGroup(Group):
    """Environments that step together. One that ends is reset within the same step.

    The attributes describe the latest step, and the next step overwrites them.
    """

    can_cut = False

    def __init__(self, spaces: Spaces, size: int, info_keys: InfoKeys) -> None:
        super().__init__(spaces, size, info_keys)
        self.observations = [
            np.zeros((size, *leaf.shape), leaf.stored_dtype) for leaf in spaces.observation.leaves
        ]
        options = sum(spaces.choice_counts)
        self._masks = np.ones((size, options), bool) if spaces.mask_apart else None
        self._could_be_masked = bool(options) and not spaces.masked
        self.rewards = np.zeros(size)
        self.flags = np.zeros(size, np.uint8)
        self.finals: dict[int, list[np.ndarray]] = {}
        """The final observation of each environment that a time limit just cut."""
        self.tasks = np.zeros((size, 0), np.int64)
        """As in `Rows`."""
        self._last_rewards = np.zeros(size)
        self._last_observations = {
            i: np.zeros_like(x) for i, x in enumerate(self.observations) if x.dtype.kind == "f"
        }
        self._broken_steps = np.zeros(size, int)  # in a row

    @property
    def masks(self) -> np.ndarray | None:
        """[size, options], true where an option is legal."""
        return (
            self.spaces.observed_mask(self.observations) if self.spaces.mask_leaves else self._masks
        )

    @abstractmethod
    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None: ...

    def measures(self) -> list[list[float]]:
        """Each environment's costs and duration, of the steps since the last call."""
        return [self.info.measures(index) for index in range(self.size)]

    def cut(self, index: int) -> None:
        """Give up an environment's episode, and begin its next. This needs `can_cut`."""
        raise NotImplementedError

    def end_here(self, index: int) -> None:
        """Make the step that has just been taken look like one at a time limit, and `cut`."""
        self.finals[index] = [array[index].copy() for array in self.observations]
        self.flags[index] = self.flags[index] & BROKEN | TRUNCATED | RESET
        self.info.end_episode(index)
        self.cut(index)

    def _set_mask(self, index: int, mask: Any) -> None:
        if self._masks is not None:
            self._masks[index] = True if mask is None else flat_mask(mask, self.spaces)

    def _mend(self, ended_on_a_nan: Sequence[int] = ()) -> None:
        """Replace the numbers of a step that are not finite, and flag it as BROKEN.

        The episode goes on, since ending it would free the policy of the costs that follow. For
        that reason, one that the simulator ends here is taken as cut if its last step had a cost.
        """
        unpaid = [] if is_sound(self.rewards) else np.flatnonzero(unsound(self.rewards)).tolist()
        for row in unpaid:  # A missing reward repeats a cost, but never a gain.
            self.rewards[row] = min(self._last_rewards[row], 0.0)
        for row in {*unpaid, *ended_on_a_nan}:
            if self.flags[row] == TERMINATED | RESET and self._last_rewards[row] < 0:
                self.flags[row], now = TRUNCATED | RESET, enumerate(self.observations)
                self.finals[row] = [self._last_observations.get(i, x)[row].copy() for i, x in now]
        np.copyto(self._last_rewards, self.rewards)
        if not (broken := {*unpaid, *ended_on_a_nan, *self._mend_observations()}):
            self._broken_steps.fill(0)
            return
        self.flags[list(broken)] |= BROKEN
        self._broken_steps = (self._broken_steps + 1) * (self.flags & (BROKEN | RESET) == BROKEN)
        for index in np.flatnonzero(self._broken_steps >= MOST_BROKEN_STEPS).tolist():
            if self.can_cut:
                self._broken_steps[index] = 0
                self.end_here(index)

    def _mend_observations(self) -> set[int]:
        """A missing number keeps its last value. Return the environments that had one."""
        rows = set[int]()
        for leaf, last in self._last_observations.items():
            for row, final in self.finals.items():
                if not is_sound(final[leaf]):
                    final[leaf] = np.where(unsound(final[leaf]), last[row], final[leaf])
                    rows.add(row)
            if not is_sound(array := self.observations[leaf]):
                np.copyto(array, last, where=(wrong := unsound(array)))
                rows.update(np.nonzero(wrong)[0].tolist())
            np.copyto(last, array)
        return rows


class Departed(RunError):
    """A simulator that had dialled in is gone."""


class Misfit(ConfigError):
    """An environment's spaces are not those of the policy. The message says how they differ."""


def with_policies(policies: Sequence[Spaces]) -> Spaces:
    return dataclasses.replace(policies[0], other_policies=tuple(policies[1:]))


def _masked(spaces: Spaces) -> Spaces:
    return dataclasses.replace(spaces, masked=True) if spaces.choice_counts else spaces


def agreed(found: Spaces, expected: Spaces | None) -> Spaces:
    """The spaces that a group works with. Those of a run also say how it carries observations,
    scales actions and reads masks, so they take the place of the ones found."""
    if not found.agents and (expected is None or expected.choice_counts):
        found = with_integers_as_choices(found)
    if expected is None:
        return found if found.agents else with_observed_mask(found)
    if len(found.policies) == len(expected.policies):  # A mask may be missing from any step.
        pairs = zip(found.policies, expected.policies, strict=True)
        masked = ((_masked(x) if y.mask_apart else x, y) for x, y in pairs)
        found = with_policies([x.ordered_like(y) for x, y in masked])
    if difference := expected.difference(found):
        raise Misfit(difference)
    return expected


def env_seeds(seed: int, count: int) -> np.ndarray:
    """Unrelated seeds of 31 bits, the most that ALE takes."""
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).astype(np.int64)


def stacked_finals(
    finals: Sequence[Sequence[np.ndarray]], space: Space | Spaces
) -> list[np.ndarray]:
    """For each leaf [M, *shape], from the leaves of M final observations. M may be 0."""
    return [
        np.array([final[index] for final in finals], leaf.stored_dtype).reshape(-1, *leaf.shape)
        for index, leaf in enumerate(space.leaves)
    ]
