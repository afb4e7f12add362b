"""Random play in a group, and what it shows of the episodes."""

import contextlib
import time
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from ...config.resolved import EnvSettings
from ...config.setting import SOCKET
from ...protocol.spaces.actions import ActionDecoder, random_actions
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET
from ..agents.seats import SeatGroup, stacked
from ..envs.generators import seed_global_generators
from ..envs.group import BROKEN, EnvGroup
from ..groups import open_group


class RandomPlay:
    def __init__(self, group: EnvGroup | SeatGroup) -> None:
        self.group, self._rng = group, np.random.default_rng(0)
        self._decoders = [ActionDecoder(spaces.action) for spaces in group.spaces.policies]
        self.steps = self.invalid_steps = self.episodes = 0
        self.largest_reward = 0.0
        self._movers: set[Hashable] = set()
        self._games: list[list[float]] = []

    def choose(self) -> tuple[Any, ...]:
        """The arguments for the group's `step`."""
        group = self.group
        if isinstance(group, EnvGroup):
            return random_actions(group.spaces, group.size, group.masks, self._rng)
        actions = {}
        for seat in group.waiting:
            spaces = group.spaces.policies[seat.policy]
            flat = random_actions(spaces, 1, stacked([seat], spaces)[1], self._rng)
            (actions[seat],) = self._decoders[seat.policy].each(*flat)
        self._movers.update(actions)
        return (actions,)

    def note_step(self) -> None:
        group = self.group
        if isinstance(group, EnvGroup):
            steps = zip(
                range(group.size), group.rewards.tolist(), group.flags.tolist(), strict=True
            )
        else:
            steps = []
            for seat, reward, flags, *_ in group.outcomes:
                if seat in self._movers:
                    self._movers.remove(seat)
                    steps.append((seat, reward, flags))
            if len(self._games) < 1000:
                self._games += [[x.total for x in game.episodes] for game in group.games]
        for _, reward, flags in steps:
            self.steps += 1
            if not flags & FILLER:
                self.invalid_steps += bool(flags & BROKEN)
                self.episodes += bool(flags & RESET)
                self.largest_reward = max(self.largest_reward, abs(reward))

    def latest(self) -> list[np.ndarray]:
        """The observations and rewards that the last step gave."""
        group = self.group
        if isinstance(group, EnvGroup):
            return [*group.observations, group.rewards]
        rewards = np.array([outcome.reward for outcome in group.outcomes])
        return [*(leaf for seat in group.waiting for leaf in seat.observation), rewards]

    def game(self) -> Literal["zero-sum", "cooperative"] | None:
        games = [np.array(totals) for totals in self._games if len(totals) > 1 and any(totals)]
        if games and all(abs(x.sum()) <= 1e-6 * abs(x).sum() for x in games):
            return "zero-sum"
        return "cooperative" if games and all(np.ptp(x) == 0 for x in games) else None


def obeys_seed(
    settings: EnvSettings, spaces: Spaces | None = None, *, with_globals: bool = False
) -> bool:
    """Whether two copies, built one after the other, answer the same seed and actions alike."""
    histories = []
    if settings.env.startswith(SOCKET):
        return False  # There is no second copy to try.
    for _ in range(2):
        if with_globals:
            seed_global_generators(1)
        group = open_group(settings, 1, 1, expected=spaces, ignore_late_mask=True)
        with contextlib.closing(group):
            play, history, deadline = RandomPlay(group), [], time.monotonic() + 0.5
            while len(history) < 50 and (len(history) < 2 or time.monotonic() < deadline):
                history.append([array.tobytes() for array in play.latest()])
                group.step(*play.choose())
        histories.append(history)
    return all(first == second for first, second in zip(*histories, strict=False))
