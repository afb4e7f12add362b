"""Choosing the kind of group for an environment."""

import functools

from gymnasium.vector import VectorEnv

from ..protocol._config import Config
from ..protocol._errors import ConfigError
from ..protocol._spaces import Spaces
from ._atari_group import AtariGroup, is_native_atari
from ._group import Beat, EnvGroup
from ._gym_group import GymGroup
from ._make import EnvFactory, find_env, make_env
from ._vector_group import VectorGroup


def open_group(
    config: Config,
    size: int,
    seed: int,
    *,
    factory: EnvFactory | None = None,
    expected: Spaces | None = None,
    beat: Beat = lambda: None,
    render: bool = False,
) -> EnvGroup:
    """Build and reset `size` environments; a vector environment may have a size of its own.

    `beat` is called whenever one of them shows life.
    """
    source = factory or find_env(config.env)
    if is_native_atari(config, source):
        group = AtariGroup(config, source, size, seed, beat)  # pyright: ignore[reportArgumentType]
    else:
        make = functools.partial(make_env, config, source, size, render=render)
        first = make()
        if isinstance(first, VectorEnv):
            group = VectorGroup(first, seed, config.log_info, beat)
        else:
            group = GymGroup(first, make, size, seed, config.log_info, beat)
    if expected and (difference := expected.difference(group.spaces)):
        group.close()
        raise ConfigError(
            f"{config.env} is not the same here as for the learner: {difference}. "
            "Use the same version of the environment on both sides."
        )
    return group
