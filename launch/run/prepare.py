"""From what a user asked for to complete settings, by way of a look at the environment."""

import dataclasses
import math
from typing import Any

from ...actors.envs.probe import EnvFacts, Probe, ProbeOrders, Trial
from ...protocol.config.fields import given
from ...protocol.config.presets import PRESETS, resolve, suitable_preset
from ...protocol.config.resolved import EnvSettings, Settings
from ...protocol.config.settings import Config
from ...protocol.errors import ConfigError

_INFERENCE_SECONDS = 50e-6  # roughly, for one step of a small network


def require_env(config: Config) -> None:
    if not config.env:
        raise ConfigError("No environment is named. Give one, such as CartPole-v1.")


def require_fixed_length(config: Config) -> None:
    if config.deterministic and config.seconds and not isinstance(config.steps, int):
        raise ConfigError(
            "deterministic is set, but seconds would decide the number of steps. Set steps."
        )


def start_probe(config: Config, seconds: float, **orders: Any) -> Probe:
    """A look at the environment, with the spaces that it will have in training."""
    require_env(config)
    stack = (PRESETS.get(config.preset, {}) | given(config)).get("frame_stack")
    return Probe(ProbeOrders(EnvSettings.of(config, stack), config.seed, seconds, **orders))


def complete(config: Config, facts: EnvFacts) -> Settings:
    if facts.fixed_size:
        if config.envs_per_actor not in (None, facts.fixed_size):
            raise ConfigError(
                f"envs_per_actor is {config.envs_per_actor}, but {config.env} always holds "
                f"{facts.fixed_size} environments. "
                "Leave it out, or have the callable take num_envs."
            )
        config = dataclasses.replace(config, envs_per_actor=facts.fixed_size)
    if "frame_stack" not in given(config) and config.preset == "auto":
        config = dataclasses.replace(config, frame_stack=facts.spaces.stacked_frames or 1)
    return resolve(config, suitable_preset(facts.spaces, atari=facts.atari, mujoco=facts.mujoco))


def cpu_share(trial: Trial | None) -> float:
    """The share of its working time in which an actor will need a core."""
    if trial is None:
        return 0.05  # A step that takes seconds is most likely waiting. Measurements correct this.
    if not trial.steps or math.isclose(trial.step_seconds, 0):
        return 1.0
    cpu = trial.step_cpu_seconds + _INFERENCE_SECONDS
    share = cpu / (trial.step_seconds + _INFERENCE_SECONDS)
    return 1.0 if share > 0.75 else max(0.01, share)
