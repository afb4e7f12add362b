"""Random play in a group, and what it shows of the episodes."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from ...protocol.spaces.actions import ActionDecoder, random_actions
from ...protocol.wire.unroll import FILLER, RESET
from ..agents.seats import SeatGroup, stacked
from ..envs.group import INVALID, EnvGroup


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
            for seat, reward, flags, _ in group.outcomes:
                if seat in self._movers:
                    self._movers.remove(seat)
                    steps.append((seat, reward, flags))
            if len(self._games) < 1000:
                self._games += [[x.total for x in game.episodes] for game in group.games]
        for _, reward, flags in steps:
            self.steps += 1
            if not flags & FILLER:
                self.invalid_steps += bool(flags & INVALID)
                self.episodes += bool(flags & RESET and not flags & INVALID)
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
