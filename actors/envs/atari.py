"""ALE games through the emulator's native vector environment."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ...config.resolved import EnvSettings
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import RESET, TERMINATED, TRUNCATED
from ...system.errors import ConfigError, did_you_mean, nearest
from .blend_table import without_blend_table
from .describe import describe_space
from .emulators import Emulators
from .group import Beat, EnvGroup, agreed, env_seeds

# The flags and frame stacks below depend on these.
_FIXED: dict[str, Any] = dict(
    autoreset_mode="SameStep",
    reward_clipping=False,
    episodic_life=False,
    grayscale=True,
    continuous=False,
    batch_size=0,
)
_NEED_AN_ORDINARY_EMULATOR = {"mode", "difficulty"}
_ENTRY_POINTS = ("ale_py.env:AtariEnv", "ale_py:AtariEnv", "<class 'ale_py.env.AtariEnv'>")


def is_ale_game(source: Any) -> TypeGuard[EnvSpec]:
    return isinstance(source, EnvSpec) and str(source.entry_point) in _ENTRY_POINTS


def why_not_preprocessed(settings: EnvSettings, spec: EnvSpec) -> str | None:
    """Other observations or actions need ALE's plain environment."""
    if "obs_type" in settings.env_kwargs or spec.kwargs.get("obs_type") == "ram":
        return "obs_type is set"
    return "its actions are continuous" if spec.kwargs.get("continuous") else None


def _registered_options(spec: EnvSpec) -> dict[str, Any]:
    """What an id's registration says, in the vector environment's terms."""
    names = "full_action_space", "max_num_frames_per_episode", *_NEED_AN_ORDINARY_EMULATOR
    options = {name: spec.kwargs[name] for name in names if spec.kwargs.get(name) is not None}
    options["repeat_action_probability"] = spec.kwargs.get("repeat_action_probability", 0.25)
    skip = spec.kwargs.get("frameskip", 4)
    skip = skip if isinstance(skip, int) else 4
    if skip > 1:  # An id with no frame skip leaves it to the preprocessing.
        options["frameskip"] = skip
    if spec.max_episode_steps:
        frames = options.get("max_num_frames_per_episode", math.inf)
        options["max_num_frames_per_episode"] = min(frames, spec.max_episode_steps * skip)
    return options


def _vector_defaults() -> dict[str, Any]:
    from ale_py.vector_env import AtariVectorEnv

    return {name: x.default for name, x in inspect.signature(AtariVectorEnv).parameters.items()}


def with_ale_defaults(options: dict[str, Any]) -> dict[str, Any]:
    return _vector_defaults() | options


def settable_options() -> set[str]:
    """What `env_kwargs` may set for a preprocessed game."""
    own = _vector_defaults().keys() - _FIXED.keys() - {"game", "num_envs", "stack_num"}
    return own | _NEED_AN_ORDINARY_EMULATOR


def ale_options(settings: EnvSettings, spec: EnvSpec, *, follow_spec: bool) -> dict[str, Any]:
    """The vector environment's options for this game, with a mode and a difficulty if set."""
    from ale_py import ALEInterface, LoggerMode

    ALEInterface.setLoggerMode(LoggerMode.Error)
    if unknown := settings.env_kwargs.keys() - (known := settable_options()):
        raise ConfigError(
            f"env_kwargs cannot set {min(unknown)} for an ALE game. "
            f"{did_you_mean(nearest(min(unknown), known))} "
            f"The choices are {', '.join(sorted(known))}."
        )
    options: dict[str, Any] = dict(
        num_threads=1,
        life_loss_info=True,
        repeat_action_probability=spec.kwargs.get("repeat_action_probability", 0.0),
        stack_num=settings.frame_stack or 4,
    )
    registered = _registered_options(spec) if follow_spec else {}
    return options | registered | settings.env_kwargs | _FIXED


class AtariGroup(EnvGroup):
    """Rewards are raw. A lost life is TERMINATED but not RESET, so scores are per whole game."""

    def __init__(
        self,
        settings: EnvSettings,
        spec: EnvSpec,
        size: int,
        seed: int,
        beat: Beat,
        *,
        expected: Spaces | None,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        follow_spec = expected is None or expected.follows_ale_spec
        options = ale_options(settings, spec, follow_spec=follow_spec)
        stack = options["stack_num"]
        self.env: Any
        if options.keys() & _NEED_AN_ORDINARY_EMULATOR:
            self.env = Emulators(spec.kwargs["game"], with_ale_defaults(options))
        else:
            with without_blend_table():
                self.env = AtariVectorEnv(spec.kwargs["game"], size, **options)
        observation = describe_space(self.env.single_observation_space, "observation")
        action = describe_space(self.env.single_action_space, "action")
        found = Spaces(observation, action, stacked_frames=stack, follows_ale_spec=follow_spec)
        super().__init__(agreed(found, expected), size, settings.info)
        self._beat = beat
        # Without seeds, emulators that are built in the same second share their sticky actions.
        with without_blend_table():
            self.observations[0], info = self.env.reset(seed=env_seeds(seed, size))
        self._game_starts = _game_starts(info)

    @property
    def members(self) -> Sequence[Any]:
        return [self.env]

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        actions = np.ascontiguousarray(discrete[:, 0], np.int64)
        if actions.min() < 0 or actions.max() >= self.spaces.choice_counts[0]:
            raise ValueError(f"{actions} holds an action that would hang the emulator")
        self.observations[0], self.rewards[:], terminated, truncated, info = self.env.step(actions)
        self._beat()
        starts = _game_starts(info)
        reset, self._game_starts = starts != self._game_starts, starts
        # After a reset, `info` already describes the next game.
        for index in np.flatnonzero(reset).tolist():
            self.info.end_episode(index)
        for key, values, _ in self.info.picked(info) if self.info.keys else ():
            for index, value in enumerate(values.tolist() if np.ndim(values) == 1 else ()):
                self.info.add(index, key, value)
        cut = truncated & reset & ~terminated
        self.flags[:] = reset * RESET + cut * TRUNCATED + (terminated | reset & ~cut) * TERMINATED
        self.finals = {i: [info["final_obs"][i].copy()] for i in np.flatnonzero(cut).tolist()}

    def render(self) -> np.ndarray:
        """The newest frame as the policy sees it, enlarged."""
        return self.observations[0][0, -1, :, :, None].repeat(4, 0).repeat(4, 1).repeat(3, 2)

    def close(self) -> None:
        self.env.close()


def _game_starts(info: dict[str, np.ndarray]) -> np.ndarray:
    """The frame at which each game began. The emulator shows a reset in no other way."""
    return info["frame_number"] - info["episode_frame_number"]
