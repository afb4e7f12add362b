"""What SAC needs of the spaces and the settings. This file does not import torch."""

import dataclasses
from collections.abc import Iterator

from ...config.resolved import Settings
from ...protocol.spaces.space import Spaces
from ...system.errors import ConfigError


def suited(settings: Settings, spaces: Spaces) -> Settings:
    """The settings with the parts that their algorithm needs. What it cannot do is refused."""
    if settings.algo != "sac":
        return settings
    if obstacle := next(obstacles(settings, spaces), None):
        raise ConfigError(f"algo is sac, but {obstacle}, or use algo ppo.")
    if any(own.continuous_size for own in spaces.policies):
        return dataclasses.replace(settings, critic="separate", distribution="squashed")
    return dataclasses.replace(settings, distribution="gaussian")


def could_use_sac(settings: Settings, spaces: Spaces) -> bool:
    """Whether `--algo sac` would be accepted, once PPO's own recipe has given way to SAC's."""
    return not any(_lasting_obstacles(settings, spaces))


def obstacles(settings: Settings, spaces: Spaces) -> Iterator[str]:
    """Each is a cause followed by a remedy."""
    yield from _lasting_obstacles(settings, spaces)
    for name, unused in ("epochs", 1), ("replay", 0):
        if (value := getattr(settings, name)) != unused:
            yield f"{name} is {value}, which SAC does not use. Set samples_per_step in its place"
    if settings.schedule == "kl":
        yield "schedule is kl, and SAC has no KL to follow. Use constant or linear"
    if settings.replay_steps < settings.batch_steps:
        yield (
            f"replay_steps ({settings.replay_steps:,}) cannot hold one batch. "
            f"Raise it to {settings.batch_steps:,} or more"
        )


def _lasting_obstacles(settings: Settings, spaces: Spaces) -> Iterator[str]:
    for own in spaces.policies:
        if len(own.choice_counts) + bool(own.continuous_size) > 1:
            yield (
                f"the action {own.action} is neither one choice nor only numbers. "
                "Make it one Discrete or one Box with a wrapper"
            )
        if own.continuous_size and any(None in x.low + x.high for x in own.action.leaves):
            yield f"the action {own.action} lacks a bound. Give it bounds"
    if settings.memory != "none":
        yield f"memory is {settings.memory}, and SAC trains on single steps. Use frame_stack"
    if len(settings.tasks) > 1:
        yield "several tasks are named, and SAC has one scale for its values. Name one task"
    if settings.self_play:
        yield "self_play is set, and SAC would replay games against old opponents. Leave it out"
    if settings.extra_loss:
        yield "extra_loss is set, and SAC has no advantages to give it. Leave it out"
    if settings.critic == "shared" and any(own.continuous_size for own in spaces.policies):
        yield "critic is shared, which SAC allows only for discrete actions. Leave critic out"
    if settings.distribution not in ("gaussian", "squashed"):
        yield f"distribution is {settings.distribution}, and SAC needs squashed. Leave it out"
