"""A user's own Gymnasium vector environment as a group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ...protocol.errors import ConfigError
from ...protocol.spaces.actions import ActionDecoder
from ...protocol.spaces.space import Spaces
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED
from .describe import carried, describe_space
from .group import (
    Beat,
    EnvGroup,
    agreed,
    checked_reset,
    copied_leaves,
    ending_flags,
    env_seeds,
    leaves_of,
    mask_source,
    shaped,
)
from .make import close_env


class VectorGroup(EnvGroup):
    """In next-step mode, the step after an ending only resets, and is flagged FILLER."""

    def __init__(
        self, env: Any, seed: int, log_info: Sequence[str], beat: Beat, expected: Spaces | None
    ) -> None:
        self.env, self._beat = env, beat
        try:
            # The metadata dict can be shared between classes, so the attribute is trusted first.
            mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
            self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
            if self._mode == AutoresetMode.DISABLED:
                raise ConfigError(
                    "The vector environment has autoreset disabled. Use NEXT_STEP or SAME_STEP."
                )
            observation = describe_space(env.single_observation_space, "observation")
            action = describe_space(env.single_action_space, "action")
            start, info = checked_reset(env.reset(seed=int(env_seeds(seed, 1)[0]) // 2))
            self._mask_source = mask_source(env) or _each_mask(env)
            masked = "action_mask" in info or self._mask_source is not None
            observation = carried(observation, [leaves_of(observation, start, env.num_envs)])
            spaces = agreed(Spaces(observation, action, masked), expected)
            super().__init__(spaces, env.num_envs, log_info)
            self._store(start, info)
        except BaseException:
            close_env(env)
            raise
        self._decoder = ActionDecoder(self.spaces.action)
        self._resetting = np.zeros(0, np.int64)
        self._flag_invalid()

    @property
    def members(self) -> Sequence[Any]:
        return [self.env]

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        actions = self.spaces.action.assemble(iter(self._decoder.batched(discrete, continuous)))
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._beat()
        self._store(observations, info)
        rewards = shaped(rewards, (self.size,), "vector environment's reward")
        terminated = shaped(terminated, (self.size,), "vector environment's terminated")
        truncated = shaped(truncated, (self.size,), "vector environment's truncated")
        self.rewards[:], self.flags[:] = rewards, 0
        self.finals.clear()
        endings = np.logical_or(terminated, truncated)
        if self._resetting.size:
            self.rewards[self._resetting], endings[self._resetting] = 0, False
            self.flags[self._resetting] = FILLER | TERMINATED | RESET
        (ended,) = endings.nonzero()
        for index in ended.tolist():
            self.flags[index] = flags = ending_flags(terminated[index], truncated[index])
            if flags & TRUNCATED and self._mode == AutoresetMode.SAME_STEP:
                self.finals[index] = copied_leaves(
                    self.spaces.observation, info["final_obs"][index]
                )
            elif flags & TRUNCATED:
                self.finals[index] = [array[index].copy() for array in self.observations]
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = ended
        for table in (info, info.get("final_info")) if self.info.keys else ():
            for key in self.info.keys if isinstance(table, dict) else ():
                if key in table:
                    self._log_each(key, table[key], table.get(f"_{key}"))
        for index in ended.tolist() if self.info.keys else ():
            self.info.end_episode(index)
        self._flag_invalid()

    def render(self) -> np.ndarray | None:
        try:
            return (self.env.render() or [None])[0]
        except NotImplementedError:
            return None

    def close(self) -> None:
        close_env(self.env)

    def _store(self, observations: Any, info: dict[str, Any]) -> None:
        for array, part in zip(
            self.observations,
            leaves_of(self.spaces.observation, observations, self.size),
            strict=True,
        ):
            array[:] = part
        if self._masks is not None:
            masks = self._mask_source() if self._mask_source else info.get("action_mask")
            if masks is not None and len(masks) != self.size:
                raise ConfigError(
                    f"The action mask has {len(masks)} rows, but there are {self.size} "
                    "environments. Give one row for each."
                )
            for index in range(self.size):
                self._set_mask(index, None if masks is None else masks[index])
        elif "action_mask" in info:
            self._note_late_mask()

    def _log_each(self, key: str, values: Any, present: Any) -> None:
        if not isinstance(values, np.ndarray | list | tuple) or np.shape(values)[:1] != (
            self.size,
        ):
            values = [values] * self.size
        for index, value in enumerate(np.asarray(values).tolist()):
            if present is None or present[index]:
                self.info.add(index, key, value)


def _each_mask(env: Any) -> Any:
    """Ask each environment inside a Sync or AsyncVectorEnv, if they have `action_masks`."""
    call = getattr(env.unwrapped, "call", None)
    if call and all(call("has_wrapper_attr", "action_masks")):
        return lambda: call("action_masks")
    return None
