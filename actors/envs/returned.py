"""Reading what a user's environment returns, and naming what is wrong with it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...protocol.spaces.entities import padded
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.spaces.texts import as_bytes
from ...protocol.wire.unroll import FLOAT32_MAX, RESET, TERMINATED, TRUNCATED, is_sound
from ...system.errors import ConfigError
from .make import OLD_API


def holds_a_nan(observation: Any) -> bool:
    """For a terminal observation, which is never read and so need not be of its space."""
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return any(map(holds_a_nan, parts))
    return isinstance(observation, np.ndarray) and not is_sound(observation)


def unsound(array: np.ndarray) -> np.ndarray:
    """True for each number that is not finite in float32."""
    return ~(np.abs(array) <= FLOAT32_MAX)


class Outgrown(ConfigError):
    """A step showed what the first observation did not. The probe can still `revise` the spaces."""

    def __init__(self, message: str, revise: Callable[[Spaces], Spaces]) -> None:
        super().__init__(message)
        self.revise = revise
        """It takes the spaces of one policy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigError, self.args


def leaves_of(space: Space, observation: Any, *batch: int) -> list[Any]:
    """The observation's leaves, each of its declared shape."""
    try:
        parts = space.flatten(observation)
    except (KeyError, IndexError, TypeError):
        raise ConfigError(
            f"The environment returned {observation!r:.80}, which is not of the space {space}. "
            "Make the two agree."
        ) from None
    named = zip(space.observation_paths, space.leaves, parts, strict=True)
    leaves = []
    for path, leaf, part in named:
        if leaf.feature:
            part = padded(leaf, part, path) if batch else padded(leaf, [part], path)[0]
        elif leaf.reads == "text":
            part = as_bytes(leaf, part, path)
        part = shaped(part, (*batch, *leaf.shape), path)
        leaves.append(_whole(part, leaf, path) if leaf.carried_as == "int64" else part)
    return leaves


def _whole(part: Any, leaf: Space, path: str) -> np.ndarray:
    """Refuse to round a leaf that has held integers so far."""
    array = np.asarray(part)
    if array.dtype.kind != "f" or (np.isfinite(array).all() and (array == np.rint(array)).all()):
        return array

    def revise(spaces: Spaces) -> Spaces:
        named = zip(spaces.observation.observation_paths, spaces.observation.leaves, strict=True)
        leaves = (
            dataclasses.replace(x, carried_as="float64")
            if name == path and x.carried_as == "int64"
            else x
            for name, x in named
        )
        return dataclasses.replace(spaces, observation=spaces.observation.with_leaves(leaves))

    raise Outgrown(
        f"The {path} holds {array!s:.60}, but its space says {leaf.dtype}, and it held whole "
        "numbers at first. Declare it as float64, and start a new run.",
        revise,
    )


def copied_leaves(space: Space, observation: Any) -> list[np.ndarray]:
    """Copies of the observation's leaves, since an environment may reuse its buffer."""
    parts = zip(space.leaves, leaves_of(space, observation), strict=True)
    return [np.array(part, leaf.stored_dtype) for leaf, part in parts]


def scalar_reward(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ConfigError(f"The environment's reward is {reward!r:.60}. Return one number.")
    return array.item()


def shaped(value: Any, shape: tuple[int, ...], what: str) -> Any:
    """Refuse what would be broadcast or scrambled silently. Only axes of length 1 may differ."""
    try:
        found = value.shape if type(value) is np.ndarray else np.shape(value)
    except ValueError:
        found = "ragged"
    if found == shape:
        return value
    if found == "ragged" or [n for n in found if n != 1] != [n for n in shape if n != 1]:
        declared = "its space says" if what.startswith("observation") else "it should have"
        raise ConfigError(
            f"The {what} has shape {found}, but {declared} {shape}. Make the two agree."
        )
    return np.reshape(value, shape)


def ending_flags(terminated: Any, truncated: Any) -> int:
    """A step that is both terminated and truncated has no future to bootstrap from."""
    return TERMINATED | RESET if terminated else TRUNCATED | RESET if truncated else 0


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ConfigError(OLD_API.format("reset returns no info"))
    return result


def mask_in(info: Any) -> Any:
    return info.get("action_mask") if isinstance(info, Mapping) else None


def mask_source(env: Any) -> Callable[[], Any] | None:
    """The environment's `action_masks` method, found through any wrappers."""
    try:
        method = getattr(env, "action_masks", None) or env.get_wrapper_attr("action_masks")
    except AttributeError:
        return None
    return method if callable(method) else None
