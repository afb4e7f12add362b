"""A group of ordinary Gymnasium environments, stepped one after another."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...config.info_keys import InfoKeys
from ...protocol.spaces.actions import ActionDecoder
from ...protocol.spaces.entities import unpadded
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import TRUNCATED
from ...system.errors import ConfigError, RunError
from .describe import carried, describe_space
from .group import Beat, EnvGroup, agreed, env_seeds
from .make import OLD_API, close_env
from .returned import (
    checked_reset,
    copied_leaves,
    ending_flags,
    holds_a_nan,
    leaves_of,
    mask_in,
    mask_source,
    scalar_reward,
)


class GymGroup(EnvGroup):
    can_cut = True

    def __init__(
        self,
        first: Any,
        make: Callable[[], Any],
        size: int,
        seed: int,
        info_keys: InfoKeys,
        beat: Beat,
        expected: Spaces | None,
        max_entities: int,
    ) -> None:
        self.envs, self._beat = [first], beat
        try:
            observation = describe_space(
                getattr(first, "observation_space", None), "observation", max_entities=max_entities
            )
            action = describe_space(getattr(first, "action_space", None), "action")
            self._mask_sources = []
            for index, env_seed in enumerate(env_seeds(seed, size).tolist()):
                if index:
                    self.envs.append(another(make))
                start, info = checked_reset(self.envs[index].reset(seed=env_seed))
                self._mask_sources.append(mask_source(self.envs[index]))
                if not index:
                    masked = "action_mask" in info or self._mask_sources[0] is not None
                    observation = carried(observation, [leaves_of(observation, start)])
                    spaces = agreed(self._described(observation, action, masked), expected)
                    super().__init__(spaces, size, info_keys)
                self._store(index, start, info)
                beat()
        except BaseException:
            self.close()
            raise
        self._decoder = ActionDecoder(self.spaces.action)
        self._mend_observations()

    @property
    def members(self) -> Sequence[Any]:
        return self.envs

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        self.finals.clear()
        self.flags[:] = 0
        rewards, beat, ended_on_a_nan = self.rewards, self._beat, []
        space = self.spaces.observation
        plain = (
            not (space.children or space.feature or space.reads)
            and self._masks is None
            and space.carried_as != "int64"
        )
        only_leaf = self.observations[0]
        shape = only_leaf.shape[1:]
        for index, action in enumerate(self._decoder.each(discrete, continuous)):
            env = self.envs[index]
            try:
                result = env.step(action)
            except Exception:
                if not self._broken_steps[index]:
                    raise
                # Many a simulator refuses to go on from a NaN, so its episode is cut there.
                last = unpadded(space, (x[index] for x in self.observations))
                result = last, np.nan, False, True, {}
            if len(result) != 5:
                raise ConfigError(OLD_API.format(f"step returns {len(result)} values"))
            observation, reward, terminated, truncated, info = result
            rewards[index] = reward if type(reward) is float else scalar_reward(reward)
            if self.info.keys:
                self.info.add_all(index, info)
            if terminated or truncated:
                self.flags[index] = flags = ending_flags(terminated, truncated)
                if flags & TRUNCATED:
                    self.finals[index] = copied_leaves(self.spaces.observation, observation)
                elif holds_a_nan(observation):
                    ended_on_a_nan.append(index)
                self.info.end_episode(index)
                beat()
                observation, info = self._reset(env)
            bare = plain and not (info and "action_mask" in info)
            if bare and getattr(observation, "shape", None) == shape:
                only_leaf[index] = observation
            else:
                self._store(index, observation, info)
            beat()
        self._mend(ended_on_a_nan)

    def cut(self, index: int) -> None:
        self._store(index, *self._reset(self.envs[index]))
        self._mend_observations()

    def restart(self) -> None:
        for index in range(self.size):
            self.cut(index)

    def render(self) -> np.ndarray | None:
        try:
            return self.envs[0].render()
        except (AttributeError, NotImplementedError):
            return None

    def close(self) -> None:
        # Every environment is closed, even if one of them raises.
        with contextlib.ExitStack() as stack:
            while self.envs:
                stack.callback(close_env, self.envs.pop())

    def _reset(self, env: Any) -> Any:
        return env.reset() if (seed := next(self.seeds, None)) is None else env.reset(seed=seed)

    def _described(self, observation: Space, action: Space, masked: bool) -> Spaces:
        return Spaces(observation, action, masked)

    def _store(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        for array, part in zip(
            self.observations, leaves_of(self.spaces.observation, observation), strict=True
        ):
            array[index] = part
        if self._masks is not None:
            source = self._mask_sources[index]
            self._set_mask(index, source() if source else mask_in(info))
        elif self._could_be_masked and mask_in(info) is not None:
            self._note_late_mask()


def another(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except ConfigError:
        raise
    except Exception:
        raise RunError(
            f"A second copy of the environment could not be built in one process.\n"
            f"{traceback.format_exc()}If a process can hold only one, add --envs-per-actor 1."
        ) from None
