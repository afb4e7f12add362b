"""Giving each episode of an evaluation a seed of its own, so that all policies meet the same ones.

Otherwise an environment's second episode would depend on the numbers that its first one drew.
"""

from collections.abc import Iterator
from typing import Any

from ...actors.agents.seats import SeatGroup
from ...actors.envs.group import EnvGroup, env_seeds
from ...actors.envs.gym import GymGroup
from ...actors.envs.pools import is_pool
from ...actors.envs.vector import VectorGroup


class _Reseeded:
    """Stands in for an environment or a world, and gives each reset the next seed."""

    def __init__(self, inner: Any, seeds: Iterator[int]) -> None:
        self._inner, self._seeds = inner, seeds

    def reset(self, seed: int | None = None) -> Any:
        return self._inner.reset(seed=next(self._seeds, seed))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def seed_each_episode(group: EnvGroup | SeatGroup, seed: int, episodes: int) -> None:
    """Episode n gets the seed that member n of a larger group would, whatever this one's size."""
    members: list[Any] = []
    if isinstance(group, SeatGroup):
        members = group.worlds
    elif type(group) is GymGroup:
        members = group.envs
    seeds, size = env_seeds(seed, episodes).tolist(), len(members)
    members[:] = [_Reseeded(x, iter(seeds[size + i :: size])) for i, x in enumerate(members)]


def is_seeded_when_built(group: EnvGroup) -> bool:
    """Whether only a new group can give an episode a seed of its own, as with EnvPool."""
    return isinstance(group, VectorGroup) and is_pool(group.env.unwrapped)
