"""PettingZoo's two interfaces behind one. A world is one environment with several agents."""

import copy
from collections.abc import Container, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from ...protocol.wire.unroll import RESET, TERMINATED
from ...system.errors import ConfigError
from ..envs.returned import ending_flags


class Sight(NamedTuple):
    """What an agent learns when it is to move, is busy, or has died."""

    agent: Hashable
    observation: Any
    reward: Any
    """All that it was paid since its last sight."""
    flags: int
    """0 if it is alive."""
    info: Any
    busy: bool = False
    """Whether it is alive, but has no observation and so makes no move."""


class World(Protocol):
    """A game is over once no agent is to move or busy."""

    env: Any

    def reset(self, seed: int | None) -> list[Sight]: ...

    def step(self, actions: dict[Hashable, Any]) -> list[Sight]: ...


def as_world(env: Any) -> World:
    return TurnBasedWorld(env) if hasattr(env, "last") else ParallelWorld(env)


class ParallelWorld:
    def __init__(self, env: Any) -> None:
        self.env = env
        self._alive: dict[Hashable, None] = {}
        self._dead: dict[Hashable, int] = {}
        """The flags with which each one's last life ended."""

    def reset(self, seed: int | None) -> list[Sight]:
        self._alive, self._dead = {}, {}
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ConfigError(_OLD_API.format("reset returns no infos"))
        return self._sights(result[0], {}, {}, {}, result[1])

    def step(self, actions: dict[Hashable, Any]) -> list[Sight]:
        result = self.env.step(dict(actions))
        if len(result) != 5:
            raise ConfigError(_OLD_API.format(f"step returns {len(result)} values"))
        return self._sights(*result)

    def _sights(self, *tables: dict[Hashable, Any]) -> list[Sight]:
        """Many environments go on listing an agent that is done. Others just leave it out."""
        observations, rewards, terminations, truncations, infos = tables
        present, sights = dict.fromkeys(self.env.agents), []
        for agent in self._alive | present:
            flags = ending_flags(terminations.get(agent), truncations.get(agent))
            if not (flags or agent in present):
                flags = TERMINATED | RESET
            seen = observations.get(agent)
            if agent not in self._alive and (flags or (seen is None and agent in self._dead)):
                continue  # Only an observation brings a dead agent back.
            if flags:
                self._dead[agent] = flags
            busy = seen is None and not flags
            sights.append(
                Sight(agent, seen, rewards.get(agent, 0.0), flags, infos.get(agent), busy)
            )
        self._alive = {sight.agent: None for sight in sights if not sight.flags}
        told = {sight.agent for sight in sights}
        return _paid_after_death(self._dead, rewards, but=told) + sights


class TurnBasedWorld:
    def __init__(self, env: Any) -> None:
        self.env = env
        self._dead: dict[Hashable, int] = {}

    def reset(self, seed: int | None) -> list[Sight]:
        self._dead = {}
        self.env.reset(seed=seed)
        return self._until_a_move()

    def step(self, actions: dict[Hashable, Any]) -> list[Sight]:
        (action,) = actions.values()
        self.env.step(action)
        rewards = self.env.rewards if self._dead else {}
        return _paid_after_death(self._dead, rewards, but=self.env.agents) + self._until_a_move()

    def _until_a_move(self) -> list[Sight]:
        """Advance to the next move. An agent that is done also gets a turn, to see its ending."""
        sights: dict[Hashable, Sight] = {}
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            flags = ending_flags(terminated, truncated)
            if flags and agent in sights:
                raise ConfigError(
                    f"The agent {agent} is done, but stays in the environment after step(None). "
                    "Have step call self._was_dead_step(action) for such an agent."
                )
            if not flags:
                return [*sights.values(), Sight(agent, observation, reward, flags, info)]
            sights[agent] = Sight(
                agent, copy.deepcopy(observation) if truncated else None, reward, flags, info
            )
            self._dead[agent] = flags
            self.env.step(None)
        return list(sights.values())


def _paid_after_death(
    dead: Mapping[Hashable, int], rewards: Mapping[Hashable, Any], but: Container[Hashable]
) -> list[Sight]:
    """A team's reward may reach an agent that has left. It counts for that agent's last move."""
    paid = (agent for agent in dead if agent in rewards and agent not in but)
    return [Sight(agent, None, rewards[agent], dead[agent], None) for agent in paid]


_OLD_API = (
    "The environment follows an old PettingZoo API ({}). reset returns (observations, infos), and "
    "step returns (observations, rewards, terminations, truncations, infos)."
)
