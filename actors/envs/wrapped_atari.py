"""ALE games with a user's wrappers, which go between the usual preprocessing and the stack."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ...config.resolved import EnvSettings
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.messages import Call
from ...protocol.wire.unroll import TERMINATED
from ...system.errors import ConfigError
from .atari import ale_options, settable_options, with_ale_defaults
from .describe import describe_space
from .emulators import Emulator
from .group import Beat, env_seeds
from .gym import GymGroup
from .make import close_env, make_env

_TRIAL_STEPS = 3


class PreprocessedGame(gym.Env):
    """One game with the frame skip, shown as one small grey frame. A lost life does not end it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, game: str, options: dict[str, Any], seed: int) -> None:
        self._emulator = Emulator(game, options | {"stack_num": 1}, seed)
        self.ale, self.render_mode = self._emulator.ale, "rgb_array"
        self.observation_space = gym.spaces.Box(0, 255, self._emulator.stack.shape[1:], np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._emulator.actions))
        self.frame_size = self._emulator.stack.size
        self.lost_life = False
        """Whether a life was lost since the group last cleared this."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._emulator.seed(seed)
        self._emulator.reset()
        return self._emulator.stack[0].copy(), self._emulator.info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, over, cut, lost_life = self._emulator.step(int(action))
        self.lost_life |= lost_life
        return self._emulator.stack[0].copy(), float(reward), over, cut, self._emulator.info()

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._emulator.actions]


class WrappedAtariGroup(GymGroup):
    """As in `AtariGroup`, a lost life is TERMINATED but not RESET."""

    def __init__(
        self,
        settings: EnvSettings,
        spec: EnvSpec,
        size: int,
        seed: int,
        beat: Beat,
        expected: Spaces | None,
        calls: Sequence[Call] = (),
    ) -> None:
        recorded = expected and (expected.wrapped_ale_frames or expected.stacked_frames)
        self._depth = recorded or settings.frame_stack or 4
        self._games: list[PreprocessedGame] = []
        self._stacks_bytes = False
        seeds = iter(env_seeds(seed, size).tolist())

        def game() -> Any:
            self._games.append(_game(settings, spec, next(seeds)))
            return _with_registered_wrappers(self._games[-1], spec)

        make = functools.partial(make_env, _bare(settings), game, calls=calls, finish=self._stacked)
        super().__init__(
            make(), make, size, seed, settings.info, beat, expected, settings.max_entities
        )

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        for game in self._games:
            game.lost_life = False
        super().step(discrete, continuous)
        for index, game in enumerate(self._games):
            if game.lost_life and not self.flags[index]:
                self.flags[index] = TERMINATED

    def _described(self, observation: Space, action: Space, masked: bool) -> Spaces:
        return Spaces(
            observation,
            action,
            masked,
            stacked_frames=self._depth if self._stacks_bytes else 0,
            follows_ale_spec=True,
            wrapped_ale_frames=self._depth,
        )

    def _stacked(self, env: Any) -> Any:
        space = describe_space(env.observation_space, "observation")
        if max(leaf.size for leaf in space.leaves) >= 2 * self._games[-1].frame_size:
            return env  # The wrappers stack frames themselves.
        self._stacks_bytes = len(space.shape) == 2 and space.dtype == "uint8"
        # The learner rebuilds a stack of bytes from single frames, with zeros before a reset.
        padding = "zero" if self._stacks_bytes else "reset"
        return gym.wrappers.FrameStackObservation(env, self._depth, padding_type=padding)


def why_wrappers_need_the_plain_game(settings: EnvSettings, spec: EnvSpec) -> str | None:
    """Try the wrappers on the plain game, and then on the preprocessed one."""
    from ale_py import ALEInterface, AtariEnv, LoggerMode

    ALEInterface.setLoggerMode(LoggerMode.Error)
    kwargs = settings.env_kwargs
    plain_keys = {*inspect.signature(AtariEnv).parameters, *inspect.signature(gym.make).parameters}
    if only_plain := (kwargs.keys() & plain_keys) - settable_options():
        return f"only the plain game takes {min(only_plain)}"
    if not isinstance(kwargs.get("frameskip", 4), int):
        return "its frameskip is random"
    shared = {key: value for key, value in kwargs.items() if key in plain_keys}
    try:
        plain = make_env(dataclasses.replace(_bare(settings), env_kwargs=shared), spec)
        if work := _own_preprocessing(plain):
            return f"its wrappers {work} themselves"
    except Exception:  # They may be written for the small frames.
        return None
    game = _game(settings, spec, 0)
    try:
        _own_preprocessing(make_env(_bare(settings), lambda: _with_registered_wrappers(game, spec)))
    except Exception as error:
        return (
            f"its wrappers fail on the preprocessed game ({type(error).__name__}: {error!s:.100})"
        )
    return None


def _own_preprocessing(env: Any) -> str | None:
    """Say what the wrappers of a game do of the usual preprocessing. This closes the game."""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(close_env, env)
        game, steps = env.unwrapped, []
        inner_step = game.step

        def counted(action: Any) -> Any:
            steps[-1] += 1
            return inner_step(action)

        observation, _ = env.reset(seed=0)
        game.step = counted
        for _ in range(_TRIAL_STEPS):
            steps.append(0)
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                break
        if min(steps) > 1:
            return "skip frames"
        space = describe_space(env.observation_space, "observation")
        if [np.size(part) for part in space.flatten(observation)] != [x.size for x in space.leaves]:
            raise ConfigError(f"the observation is not of the space {space}")
        whole = max(map(_area, space.leaves)) >= math.prod(game.observation_space.shape[:2])
        return None if whole else "shrink the picture"


def _area(leaf: Space) -> int:
    return math.prod(leaf.shape[axis] for axis in leaf.image_axes) if leaf.image_axes else leaf.size


def _game(settings: EnvSettings, spec: EnvSpec, seed: int) -> PreprocessedGame:
    options = with_ale_defaults(ale_options(settings, spec, follow_spec=True))
    return PreprocessedGame(spec.kwargs["game"], options, seed)


def _bare(settings: EnvSettings) -> EnvSettings:
    return dataclasses.replace(settings, env_kwargs={}, frame_stack=None)


def _with_registered_wrappers(env: Any, spec: EnvSpec) -> Any:
    for wrapper in spec.additional_wrappers:
        env = load_env_creator(wrapper.entry_point)(env=env, **wrapper.kwargs or {})
    return env
