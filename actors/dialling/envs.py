"""A connection as a Gymnasium environment, or for a scene of many agents as a vector one."""

import contextlib
import itertools
import secrets
from collections.abc import Iterator
from typing import Annotated, Any

import gymnasium as gym
import msgspec
import numpy as np

from ..envs.group import Departed
from .link import Link
from .spaces import MOST_NUMBERS, Written, built, numbers, numbers_in, value_of

MOST_AGENTS, MOST_INFO_KEYS = 16_384, 256


class Greeting(msgspec.Struct, forbid_unknown_fields=True):
    observation_space: Written
    action_space: Written
    envs: Annotated[int, msgspec.Meta(ge=1, le=MOST_AGENTS)] | None = None
    token: str = ""


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    observation: Any
    reward: Any = msgspec.UNSET
    terminated: Any = None
    truncated: Any = None
    final_observation: Any = None
    action_mask: Any = None
    info: dict[str, Any] | list[dict[str, Any] | None] | None = None


def environment_of(link: Link, greeting: Greeting) -> "Simulator | Scene":
    written = greeting.observation_space, greeting.action_space
    with _blamed_on(link):
        if (greeting.envs or 1) * max(map(numbers_in, written)) > MOST_NUMBERS:
            raise ValueError(f"a step would have more than {MOST_NUMBERS:,} numbers")
        observations, actions = map(built, written)
    return (Scene if greeting.envs else Simulator)(link, observations, actions, greeting.envs)


@contextlib.contextmanager
def _blamed_on(link: Link) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, AssertionError, msgspec.ValidationError) as error:
        raise link.end(f"The line is refused: {str(error).rstrip('.'):.300}.") from None


class _Dialled:
    """Closing it leaves the connection open, for whoever takes it from the port next."""

    def __init__(self, link: Link, observations: Any, count: int | None) -> None:
        self.link, self._observations, self._count = link, observations, count
        self._start: tuple[Any, dict[str, Any]] | None = None
        self._at_start = False

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        """An episode that has not been played yet is not reset again. If the simulator leaves
        between two episodes, the next step says so, and the one that ended still counts."""
        try:
            if not self._at_start:
                seed = secrets.randbits(31) if seed is None else seed
                self._start = self._seen(self.link.ask({"reset": seed}, Answer))
        except Departed:
            if self._start is None:
                raise
        assert self._start
        self._at_start = True
        return self._start

    def _step(self, action: Any) -> tuple[Any, ...]:
        self._at_start = False
        answer = self.link.ask({"action": action}, Answer)
        observation, info = self._seen(answer)
        shape = () if self._count is None else (self._count,)
        with _blamed_on(self.link):
            if answer.reward is msgspec.UNSET:
                raise ValueError("the answer to an action needs a reward")
            endings = (
                np.zeros(shape, bool) if x is None else numbers(x, shape, bool, name)
                for name, x in (("terminated", answer.terminated), ("truncated", answer.truncated))
            )
            return observation, numbers(answer.reward, shape, float, "reward"), *endings, info

    def _seen(self, answer: Answer) -> tuple[Any, dict[str, Any]]:
        with _blamed_on(self.link):
            seen = value_of(self._observations, answer.observation, "observation", self._count)
            info = answer.info or {}
            if isinstance(info, list):
                if len(info) != self._count:
                    raise ValueError("info must be an object, or in a scene one for each agent")
                info = _by_key(info, itertools.count(1))
            if answer.action_mask is not None:
                info["action_mask"] = answer.action_mask
            if self._count and answer.final_observation is not None:
                info["final_obs"] = [
                    None if x is None else value_of(self._observations, x, "final_observation")
                    for x in msgspec.convert(answer.final_observation, list)
                ]
        return seen, info


class Simulator(_Dialled, gym.Env):
    def __init__(self, link: Link, observations: Any, actions: Any, count: int | None) -> None:
        super().__init__(link, observations, count)
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        return self._reset(int(self.np_random.integers(2**31)) if seed is None else seed)

    def step(self, action: Any) -> Any:
        return self._step(action)

    def render(self) -> None:
        return None


class Scene(_Dialled, gym.vector.VectorEnv):
    def __init__(self, link: Link, observations: Any, actions: Any, count: int | None) -> None:
        super().__init__(link, observations, count)
        self.single_observation_space, self.single_action_space = observations, actions
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.num_envs = count or 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._reset(seed)

    def step(self, actions: Any) -> Any:
        return self._step(_by_agent(actions))


def _by_agent(actions: Any) -> Any:
    if isinstance(actions, dict):
        return [dict(zip(actions, x, strict=True)) for x in _by_agent(tuple(actions.values()))]
    return [*zip(*map(_by_agent, actions), strict=True)] if isinstance(actions, tuple) else actions


def _by_key(infos: list[dict[str, Any] | None], counter: Iterator[int]) -> dict[str, Any]:
    """The form of a vector environment's info."""
    table: dict[str, Any] = {}
    for key in {key for info in infos for key in info or ()}:
        if next(counter) > MOST_INFO_KEYS:
            raise ValueError(f"the agents' infos have more than {MOST_INFO_KEYS} different keys")
        values = [(info or {}).get(key) for info in infos]
        if any(isinstance(x, dict) for x in values):
            table[key] = _by_key([x if isinstance(x, dict) else None for x in values], counter)
        else:
            table[key], table[f"_{key}"] = values, np.array([x is not None for x in values])
    return table
