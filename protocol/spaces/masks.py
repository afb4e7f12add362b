"""Action masks as one flat array over every option of every discrete choice."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...system.errors import ConfigError
from .space import Space
from .spaces import Spaces


def flat_mask(mask: Any, spaces: Spaces) -> np.ndarray:
    """Accept the flat form, or one mask for each choice in a tuple or in the action's own tree."""
    flat = np.concatenate(_pieces(mask, spaces.action) or [[]]) != 0
    if len(flat) != sum(spaces.choice_counts):
        raise ConfigError(
            f"The action mask has {len(flat)} entries, but {spaces.action} has "
            f"{sum(spaces.choice_counts)} discrete options. Give one entry for each option."
        )
    return flat


def flat_masks(masks: Any, spaces: Spaces, count: int) -> np.ndarray:
    """[count, options], from one mask for each row."""
    if isinstance(masks, Mapping):
        masks = [dict(zip(masks, row, strict=True)) for row in zip(*masks.values(), strict=True)]
    if len(masks) != count:
        raise ConfigError(
            f"The action mask has {len(masks)} rows, but there are {count} observations. "
            "Give one row for each."
        )
    with contextlib.suppress(ValueError, TypeError):
        if (array := np.asarray(masks, float)).shape == (count, sum(spaces.choice_counts)):
            return array != 0
    return np.stack([flat_mask(mask, spaces) for mask in masks])


def _pieces(mask: Any, space: Space) -> list[np.ndarray]:
    if isinstance(mask, Mapping):
        if unknown := mask.keys() - set(space.keys):
            raise ConfigError(
                f"The action mask has the key {next(iter(unknown))!r}, which {space} lacks. "
                "Give it the keys of the action space."
            )
        pairs = zip(space.keys, space.children, strict=True)
        return [piece for key, child in pairs for piece in _pieces(mask.get(key), child)]
    if isinstance(mask, list | tuple) and any(
        part is None or not np.isscalar(part) for part in mask
    ):
        children = space.children if len(space.children) == len(mask) else [space] * len(mask)
        pairs = zip(mask, children, strict=True)
        return [piece for part, child in pairs for piece in _pieces(part, child)]
    if mask is None:  # A part with no mask of its own has all its options open.
        return [np.ones(sum(Spaces(space, space).choice_counts))]
    return [np.ravel(mask)]


def mask_places(observation: Space) -> tuple[int, ...]:
    """The leaves under the key `action_mask`."""
    paths = enumerate(observation.paths(""))
    return tuple(i for i, path in paths if f"{path}.".startswith(".action_mask."))


def with_integers_as_choices(spaces: Spaces) -> Spaces:
    """Take a Box of integers for a MultiDiscrete, if the observation has a mask that fits that.

    Jumanji's teams declare their players' moves in this way.
    """
    box = spaces.action
    if box.kind != "box" or "int" not in box.dtype or None in box.low + box.high:
        return spaces
    counts = tuple(int(high - low) + 1 for low, high in zip(box.low, box.high, strict=True))  # pyright: ignore[reportOperatorIssue]
    action = Space("multidiscrete", box.shape, box.dtype, box.low, counts=counts)
    choosing = dataclasses.replace(spaces, action=action)
    return choosing if with_observed_mask(choosing).mask_leaves else spaces


def with_observed_mask(spaces: Spaces) -> Spaces:
    """Take `observation["action_mask"]` for the mask, if it fits and there is no other."""
    found, leaves = mask_places(spaces.observation), spaces.observation.leaves
    if spaces.masked or not (found and spaces.choice_counts):
        return spaces
    depth, rest = divmod(sum(leaves[i].size for i in found), sum(spaces.choice_counts))
    stacked = all(leaves[i].shape[:1] == (depth,) and len(leaves[i].shape) > 1 for i in found)
    if rest or not (depth == 1 or stacked):
        return spaces
    return dataclasses.replace(spaces, masked=True, mask_leaves=found)
