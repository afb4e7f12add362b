"""The final observations of a vector environment that resets within the step."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from ...protocol.spaces.space import Space
from ...system.errors import ConfigError
from .returned import copied_leaves, leaves_of

_KEYS = "final_obs", "final_observation"


def protect_finals(env: Any) -> None:
    """SyncVectorEnv does not copy a final observation, so a reset that reuses the environment's
    buffer would overwrite it. Copying after the vector's step is too late."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        for single in env.unwrapped.envs:
            single.step = _copying(single.step)


def _copying(step: Callable[..., Any]) -> Callable[..., Any]:
    def copying_step(action: Any) -> Any:
        result = step(action)
        return (copy.deepcopy(result[0]), *result[1:]) if result[3] else result

    return copying_step


def read_finals(
    info: Mapping[str, Any], space: Space, size: int, ended: list[int], cut: list[int]
) -> dict[int, list[np.ndarray]]:
    """The leaves of the final observation of each environment in `cut` for which info has one.

    Info may cover all environments, those that `ended` or those that were cut, as a sequence of
    observations or as one batch.
    """
    key = next((key for key in _KEYS if info.get(key) is not None), None)
    if key is None:
        return {}
    given, present = info[key], info.get(f"_{key}")
    wanted = [index for index in cut if present is None or present[index]]
    # A list or an array of objects could also pass for a batch of a Tuple space.
    listed = isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object)
    for read in (_from_sequence, _from_batch) if listed else (_from_batch, _from_sequence):
        for rows in list(range(size)), ended, cut:
            with contextlib.suppress(ConfigError, TypeError, ValueError, KeyError):
                return read(given, space, len(rows), {i: rows.index(i) for i in wanted})
    raise ConfigError(
        f"info[{key!r}] is {given!r:.80}, which does not hold observations of {space}. Give one "
        f"for each of the {size} environments, or for each of those that ended."
    )


def _from_sequence(
    given: Any, space: Space, count: int, places: dict[int, int]
) -> dict[int, list[np.ndarray]]:
    if len(given) != count:
        raise ValueError("it has another length")
    found = {index: given[place] for index, place in places.items()}
    return {index: copied_leaves(space, x) for index, x in found.items() if x is not None}


def _from_batch(
    given: Any, space: Space, count: int, places: dict[int, int]
) -> dict[int, list[np.ndarray]]:
    leaves = list(zip(space.leaves, leaves_of(space, given, count), strict=True))
    return {
        index: [np.array(part[place], leaf.stored_dtype) for leaf, part in leaves]
        for index, place in places.items()
    }
