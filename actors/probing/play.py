"""Random play in a group, and what it shows of the episodes."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from ...protocol.spaces.actions import ActionDecoder, random_actions
from ...protocol.wire.unroll import FILLER, RESET, TRUNCATED
from ..agents.seats import SeatGroup, stacked
from ..envs.group import INVALID, EnvGroup
from .probe import ShortEpisodes

_LONGEST_SHORT_EPISODE = 100
_LEAST_EPISODES, _ENOUGH_EPISODES = 3, 6
_ENOUGH_STEPS = 200


class RandomPlay:
    def __init__(self, group: EnvGroup | SeatGroup) -> None:
        self.group, self._rng = group, np.random.default_rng(0)
        self._decoders = [ActionDecoder(spaces.action) for spaces in group.spaces.policies]
        self.steps = self.invalid_steps = self._rewarded_steps = 0
        self.largest_reward = 0.0
        self.short_episodes: ShortEpisodes | None = None
        self.decided = False
        self._rewards: set[float] = set()
        self._open = Counter[Hashable]()
        self._endings = Counter[tuple[int, bool]]()  # by length, and whether it was cut
        self._ended = Counter[Hashable]()
        self._movers: set[Hashable] = set()
        self._games: list[list[float]] = []

    @property
    def episodes(self) -> int:
        return self._endings.total()

    @property
    def episode_steps(self) -> float:
        return sum(n * times for (n, _), times in self._endings.items()) / max(1, self.episodes)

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
        for source, reward, flags in steps:
            self.steps += 1
            if not flags & FILLER:
                self._note(source, reward, flags)
        if not self.decided:  # Later steps, whose number depends on the clock, change nothing.
            self.short_episodes, self.decided = self._short_episodes(), not self._is_undecided()

    def latest(self) -> list[np.ndarray]:
        """The observations and rewards that the last step gave."""
        group = self.group
        if isinstance(group, EnvGroup):
            return [*group.observations, group.rewards]
        rewards = np.array([outcome.reward for outcome in group.outcomes])
        return [*(leaf for seat in group.waiting for leaf in seat.observation), rewards]

    def _is_undecided(self) -> bool:
        """Whether more steps could still show that all episodes are short and alike."""
        longest = max([*self._open.values(), *(n for n, _ in self._endings)], default=0)
        if longest > _LONGEST_SHORT_EPISODE or len(self._endings) > 1:
            return False
        episodes = min(self._ended.values(), default=0)
        return episodes < _ENOUGH_EPISODES or self.steps < _ENOUGH_STEPS

    def _short_episodes(self) -> ShortEpisodes | None:
        if len(self._endings) != 1 or self.episodes < _LEAST_EPISODES:
            return None
        ((length, cut),) = self._endings
        if length > _LONGEST_SHORT_EPISODE or max(self._open.values(), default=0) >= length:
            return None
        dense = len(self._rewards) > 1 and 4 * self._rewarded_steps >= self.steps
        return ShortEpisodes(length, cut, dense)

    def game(self) -> Literal["zero-sum", "cooperative"] | None:
        games = [np.array(totals) for totals in self._games if len(totals) > 1 and any(totals)]
        if games and all(abs(x.sum()) <= 1e-6 * abs(x).sum() for x in games):
            return "zero-sum"
        return "cooperative" if games and all(np.ptp(x) == 0 for x in games) else None

    def _note(self, source: Hashable, reward: float, flags: int) -> None:
        self.invalid_steps += bool(flags & INVALID)
        self._rewarded_steps += reward != 0
        self.largest_reward = max(self.largest_reward, abs(reward))
        if len(self._rewards) < 2:
            self._rewards.add(reward)
        self._open[source] += 1
        if flags & RESET:
            length = self._open.pop(source)
            if not flags & INVALID:
                self._endings[length, bool(flags & TRUNCATED)] += 1
                self._ended[source] += 1
