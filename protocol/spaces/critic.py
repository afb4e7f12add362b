"""The parts of an observation that the setting `critic_only` keeps from the policy."""

import dataclasses
from collections.abc import Sequence

from ...system.errors import ConfigError, did_you_mean, nearest
from .space import Space
from .spaces import Spaces


def with_critic_keys(spaces: Spaces, keys: Sequence[str]) -> Spaces:
    """Each policy hides those of the keys that its observation has. A dot reaches inside one."""
    known = list(dict.fromkeys(key for x in spaces.policies for key in _places(x.observation)))
    for key in keys:
        if not known:
            raise ConfigError(
                f"critic_only names {key!r}, but the observation {spaces.observation} has no keys. "
                "Make it a Dict, with a key for what only the critic may see."
            )
        if key not in known:
            hint = did_you_mean(nearest(key, known)) or f"Its keys are {', '.join(known[:20])}."
            raise ConfigError(f"critic_only names {key!r}, which the observation lacks. {hint}")
    first, *others = (_hiding(own, keys) for own in spaces.policies)
    return dataclasses.replace(first, other_policies=tuple(others))


def _hiding(spaces: Spaces, keys: Sequence[str]) -> Spaces:
    places = _places(spaces.observation)
    hidden = {index for key in keys for index in places.get(key, ())}
    if not hidden.isdisjoint(spaces.mask_leaves):
        raise ConfigError(
            "critic_only names the action mask, which the policy needs in order to act. "
            "Leave that key out."
        )
    if len(hidden) == len(spaces.observation.leaves):
        raise ConfigError(
            f"critic_only names all of the observation {spaces.observation}, so the policy would "
            "see nothing. Leave out the keys that it may see."
        )
    return dataclasses.replace(spaces, critic_leaves=tuple(sorted(hidden)))


def _places(space: Space, prefix: str = "", first: int = 0) -> dict[str, range]:
    """The leaves under each key, also under the keys of a Dict within a Dict."""
    places = {}
    for key, child in zip(space.keys, space.children, strict=False):
        places[prefix + key] = range(first, first + len(child.leaves))
        places = _places(child, f"{prefix}{key}.", first) | places
        first += len(child.leaves)
    return places
