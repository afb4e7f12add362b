"""Choosing the kind of group for an environment."""

import functools

from gymnasium.vector import VectorEnv

from ...protocol.config.resolved import EnvSettings
from ...protocol.errors import ConfigError
from ...protocol.spaces.masks import with_observed_mask
from ...protocol.spaces.space import Spaces
from .atari import AtariGroup, is_ale_game, why_not_preprocessed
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
    repeatable: bool = True,
) -> EnvGroup:
    """Build and reset `size` environments; a vector environment may have a size of its own.

    `beat` is called whenever one of them shows life. With `expected`, the group keeps to the axes,
    masks and preprocessing recorded there, which may be those of an earlier release.
    Unless they are to be `repeatable`, ALE's emulators keep the random seeds that they start with.
    """
    source = find_env(settings.env)
    plain = why_not_preprocessed(settings, source) if is_ale_game(source) else None
    if is_ale_game(source) and (expected.stacked_frames if expected else not plain):
        follow_spec = expected is None or expected.follows_ale_spec
        group = AtariGroup(
            settings, source, size, seed, beat, follow_spec=follow_spec, repeatable=repeatable
        )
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
            f"{settings.env} does not fit the policy that is to act in it: {difference}. "
            "Use the same version of the environment as the learner or the stored run."
        )
    group.spaces = expected or with_observed_mask(group.spaces)
    if plain and not group.spaces.stacked_frames and "obs_type" not in plain:
        group.notices["atari"] = (
            f"{settings.env} gets none of the usual Atari preprocessing (a frame skip of 4, grey "
            f"84x84 frames, a stack of 4), because {plain}. Add what you need as wrappers."
        )
    if "action_mask" in group.spaces.observation.keys and not (expected or group.spaces.masked):
        group.notices["mask"] = (
            "The observation's action_mask is not used as a mask, since it does not have one entry "
            f"for each of the {sum(group.spaces.choice_counts)} discrete options."
        )
    return group
