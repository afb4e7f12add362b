"""Choosing the kind of group for an environment."""

import functools

from gymnasium.vector import VectorEnv

from ...protocol.config.resolved import EnvSettings
from ...protocol.errors import ConfigError
from ...protocol.spaces.space import Spaces
from .atari import AtariGroup, is_native_atari
from .group import Beat, EnvGroup
from .gym import GymGroup
from .make import find_env, make_env
from .vector import VectorGroup


def open_group(
    settings: EnvSettings,
    size: int,
    seed: int,
    *,
    expected: Spaces | None = None,
    beat: Beat = lambda: None,
    render: bool = False,
) -> EnvGroup:
    """Build and reset `size` environments; a vector environment may have a size of its own.

    `beat` is called whenever one of them shows life.
    """
    source = find_env(settings.env)
    if is_native_atari(settings, source):
        group = AtariGroup(settings, source, size, seed, beat)  # pyright: ignore[reportArgumentType]
    else:
        make = functools.partial(make_env, settings, source, size, render=render)
        first = make()
        if isinstance(first, VectorEnv):
            group = VectorGroup(first, seed, settings.log_info, beat)
        else:
            group = GymGroup(first, make, size, seed, settings.log_info, beat)
    if expected and (difference := expected.difference(group.spaces)):
        group.close()
        raise ConfigError(
            f"{settings.env} is not the same here as for the learner: {difference}. "
            "Use the same version of the environment on both sides."
        )
    return group
