"""A user's own Gymnasium vector environment as a group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ...config.resolved import EnvSettings
from ...protocol.spaces.actions import ActionDecoder
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED
from ...system.errors import ConfigError
from .arrays import Boundary, foreign_array_in
from .describe import carried, describe_space
from .finals import protect_finals, read_finals
from .group import Beat, EnvGroup, agreed, env_seeds
from .make import close_env
from .pools import is_pool, render_pool, require_one_player
from .returned import checked_reset, holds_a_nan, leaves_of, mask_source, shaped
from .stacks import FrameStack, stacked_space

_DECLARE = (
    "Declare how it resets, as metadata = {'autoreset_mode': AutoresetMode.SAME_STEP} or NEXT_STEP."
)


class VectorGroup(EnvGroup):
    """In next-step mode, the step after an ending only resets, and is flagged FILLER.

    In doubt the mode is same-step. That mistake adds one idle step to an episode, while the
    opposite one would throw its first step away.
    """

    def __init__(
        self, env: Any, seed: int, settings: EnvSettings, beat: Beat, expected: Spaces | None
    ) -> None:
        self.env: Any = env
        self._beat = beat
        try:
            # The metadata dict can be shared between classes, so the attribute is trusted first.
            mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
            self._pool = is_pool(env.unwrapped)
            if self._pool:
                require_one_player(env.unwrapped, settings.env)
            self._mode = AutoresetMode(mode or AutoresetMode.SAME_STEP)
            if self._mode == AutoresetMode.DISABLED:
                raise ConfigError(
                    "The vector environment has autoreset disabled. Use NEXT_STEP or SAME_STEP."
                )
            if self._mode == AutoresetMode.SAME_STEP:
                protect_finals(env)
            most, depth = settings.max_entities, settings.frame_stack or 1
            frame = describe_space(env.single_observation_space, "observation", max_entities=most)
            action = describe_space(env.single_action_space, "action")
            start, info = checked_reset(env.reset(seed=None if self._pool else vector_seed(seed)))
            self._boundary = (
                None if (sample := foreign_array_in(start)) is None else Boundary(sample)
            )
            start, info = self._inward((start, info))
            self._mask_source = mask_source(env) or _each_mask(env)
            masked = "action_mask" in info or self._mask_source is not None
            frame = carried(frame, [leaves_of(frame, start, env.num_envs)])
            spaces = agreed(Spaces(stacked_space(frame, depth), action, masked), expected)
            super().__init__(spaces, env.num_envs, settings.info)
            self._stack = FrameStack(frame, spaces.observation, depth) if depth > 1 else None
            self._frame = self._stack.frame if self._stack else spaces.observation
            self._store(start, info, np.arange(self.size))
        except BaseException:
            close_env(env)
            raise
        self._decoder = ActionDecoder(self.spaces.action)
        self._resetting = np.zeros(0, np.int64)
        # These classes obey their autoreset mode, even if a wrapper adds a reward to a reset step.
        self._trusted = self._pool or isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # A wrapper or another class may not know how to reset one environment alone.
        self.can_cut = self._trusted and env is env.unwrapped
        if not mode:
            self.notices["autoreset"] = (
                "The vector environment declares no autoreset mode, so it is taken to reset "
                f"within the step that ends an episode. {_DECLARE}"
            )
        self._mend_observations()

    @property
    def members(self) -> Sequence[Any]:
        return [self.env]

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        actions = self.spaces.action.assemble(iter(self._decoder.batched(discrete, continuous)))
        actions = self._boundary.outward(actions) if self._boundary else actions
        observations, rewards, terminated, truncated, info = self._inward(self.env.step(actions))
        self._beat()
        rewards = shaped(rewards, (self.size,), "vector environment's reward")
        terminated = shaped(terminated, (self.size,), "vector environment's terminated")
        truncated = shaped(truncated, (self.size,), "vector environment's truncated")
        self.rewards[:], self.flags[:] = rewards, 0
        self.finals.clear()
        endings = np.logical_or(terminated, truncated)
        if self._resetting.size and not self._trusted:
            self._check_mode(endings)
        if self._resetting.size:
            self.rewards[self._resetting], endings[self._resetting] = 0, False
            self.flags[self._resetting] = FILLER | TERMINATED | RESET
        (ended,) = endings.nonzero()
        for_good = np.asarray(terminated, bool)[ended]
        self.flags[ended] = np.where(for_good, TERMINATED | RESET, TRUNCATED | RESET)
        cut = ended[~for_good].tolist()
        if self._mode == AutoresetMode.NEXT_STEP:
            self._store(observations, info, self._resetting)
            self._keep_as_finals(cut)
            self._resetting = ended
        else:
            if cut:  # Where info has no final observation, the one before it stands in.
                self._keep_as_finals(cut)
                found = read_finals(info, self._frame, self.size, ended.tolist(), cut)
                for index, final in found.items():
                    before = self.finals[index]
                    self.finals[index] = self._stack.pushed(before, final) if self._stack else final
            self._store(observations, info, ended)
        if self.info.keys:
            self._log(info)
        for index in ended.tolist() if self.info.keys else ():
            self.info.end_episode(index)
        ended_on_a_nan = []
        if self._mode == AutoresetMode.NEXT_STEP and holds_a_nan(tuple(self.observations)):
            last = ((row, tuple(x[row] for x in self.observations)) for row in ended.tolist())
            ended_on_a_nan = [row for row, leaves in last if holds_a_nan(leaves)]
        self._mend(ended_on_a_nan)

    def cut(self, index: int) -> None:
        rows = np.array([index], np.int32)
        if self._pool:
            observations, info = self.env.reset(rows)
        else:
            observations, info = self.env.reset(
                options={"reset_mask": np.arange(self.size) == index}
            )
        self._store_first(index, observations, info)
        self._mend_observations()

    def restart(self) -> None:
        observations, info = self._inward(self.env.reset())
        self._store(observations, info, np.arange(self.size))
        self._resetting = self._resetting[:0]
        self._mend_observations()

    def render(self) -> np.ndarray | None:
        try:
            pictures = render_pool(self.env) if self._pool else self.env.render()
        except NotImplementedError:
            return None
        return pictures[0] if pictures is not None and len(pictures) else None

    def close(self) -> None:
        env, self.env, self._mask_source = self.env, None, None  # A pool's threads end with it.
        close_env(env)

    def _inward(self, result: Any) -> Any:
        return self._boundary.inward(result) if self._boundary else result

    def _check_mode(self, endings: np.ndarray) -> None:
        """A step that only resets cannot pay or end an episode."""
        paid, ended = self.rewards[self._resetting], endings[self._resetting]
        if np.count_nonzero(ended) or (np.count_nonzero(paid) and np.isfinite(paid).all()):
            self._mode, self._resetting = AutoresetMode.SAME_STEP, self._resetting[:0]
            self.notices["autoreset"] = (
                "The vector environment declares next-step autoreset, but the step after an ending "
                f"paid or ended an episode, so it is taken to reset within the step. {_DECLARE}"
            )

    def _keep_as_finals(self, rows: list[int]) -> None:
        for index in rows:
            self.finals[index] = [array[index].copy() for array in self.observations]

    def _store(self, observations: Any, info: dict[str, Any], starting: np.ndarray) -> None:
        """`starting` lists the environments whose observations begin an episode."""
        parts = leaves_of(self._frame, observations, self.size)
        if self._stack:
            firsts = self._stack.pushed(None, [np.asarray(x)[starting] for x in parts], 1)
            parts = self._stack.pushed(self.observations, parts, 1)
            for part, first in zip(parts, firsts, strict=True):
                part[starting] = first
        for array, part in zip(self.observations, parts, strict=True):
            array[:] = part
        if self._masks is not None:
            source = self._mask_source
            masks = self._inward(source()) if source else info.get("action_mask")
            if masks is not None and len(masks) != self.size:
                raise ConfigError(
                    f"The action mask has {len(masks)} rows, but there are {self.size} "
                    "environments. Give one row for each."
                )
            # Gymnasium fills the rows of environments that gave no mask with zeros.
            present = None if self._mask_source else info.get("_action_mask")
            for index in range(self.size):
                gave_one = present is None or present[index]
                self._set_mask(index, masks[index] if masks is not None and gave_one else None)
        elif self._could_be_masked and info.get("action_mask") is not None:
            self._note_late_mask()

    def _store_first(self, index: int, observations: Any, info: dict[str, Any]) -> None:
        """For one environment's reset. A pool returns only that row, and Gymnasium all of them."""
        row, count = (0, 1) if self._pool else (index, self.size)
        parts = [x[row] for x in leaves_of(self._frame, observations, count)]
        parts = self._stack.pushed(None, parts) if self._stack else parts
        for array, part in zip(self.observations, parts, strict=True):
            array[index] = part
        if self._mask_source:
            self._set_mask(index, self._mask_source()[index])
        else:
            self._set_mask(index, info["action_mask"][row] if "action_mask" in info else None)

    def _log(self, info: dict[str, Any]) -> None:
        """A row that has ended gives its `final_info`, and not that of its reset."""
        found: dict[tuple[int, str], Any] = {}
        live = self.flags & FILLER == 0
        for table in info, info.get("final_info"):
            for key, values, present in self.info.picked(table):
                listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0)
                each = values if listed and len(values) == self.size else [values] * self.size
                given = live & (True if present is None else present)
                each = each.tolist() if isinstance(each, np.ndarray) else each
                found |= {(row, key): each[row] for row in np.flatnonzero(given).tolist()}
        for (row, key), value in found.items():
            self.info.add(row, key, value)


def vector_seed(seed: int) -> int:
    """A seed of 30 bits, since a vector environment adds each member's index to it."""
    return int(env_seeds(seed, 1)[0]) // 2


def _each_mask(env: Any) -> Any:
    """Ask each environment inside a Sync or AsyncVectorEnv, if they have `action_masks`."""
    call = getattr(env.unwrapped, "call", None)
    if call and all(call("has_wrapper_attr", "action_masks")):
        return lambda: call("action_masks")
    return None
