"""`frame_stack` for vector environments and for agents, which Gymnasium's wrapper cannot wrap."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...protocol.spaces.masks import mask_places
from ...protocol.spaces.space import Space
from ...system.errors import ConfigError
from .describe import board_axis


def stacked_space(frame: Space, depth: int) -> Space:
    """Each leaf gains a first axis, and a Sequence becomes a Tuple of them, the oldest first.

    An `action_mask` is not stacked, since only the newest one says what is legal.
    """
    if depth == 1:
        return frame
    if any(leaf.reads in ("nodes", "text") for leaf in frame.leaves):
        raise ConfigError("frame_stack cannot stack a Graph or a Text. Use --lstm in its place.")
    masks = mask_places(frame)
    leaves = enumerate(frame.leaves)
    return frame.with_leaves(x if i in masks else _stacked(x, depth) for i, x in leaves)


def _stacked(leaf: Space, depth: int) -> Space:
    shape = depth, *leaf.shape
    if leaf.feature:
        return Space("tuple", children=(leaf,) * depth)
    if leaf.counts:
        return Space(
            "multidiscrete", shape, leaf.dtype, leaf.low * depth, counts=leaf.counts * depth
        )
    axis = board_axis(shape) if leaf.kind == "box" else None
    return dataclasses.replace(leaf, shape=shape, height_axis=axis)


class FrameStack:
    """Makes each stack from the one before. An episode starts with copies of its first frame."""

    def __init__(self, frame: Space, stacked: Space, depth: int) -> None:
        """`stacked` is the run's observation space, which says how frames are carried."""
        frame = frame.ordered_like(stacked)
        self._depth, self._masks = depth, mask_places(frame)
        counts = (depth if x.feature else 1 for x in frame.leaves)
        self._firsts = np.cumsum([0, *counts])[:-1].tolist()
        self.frame = frame.with_leaves(
            dataclasses.replace(leaf, carried_as=stacked.leaves[first].carried_as)
            for leaf, first in zip(frame.leaves, self._firsts, strict=True)
        )

    def pushed(
        self, before: Sequence[np.ndarray] | None, frame: Sequence[Any], axis: int = 0
    ) -> list[np.ndarray]:
        """New arrays for the stack that follows `before`. With a batch axis, `axis` is 1."""
        depth, leaves = self._depth, []
        for index, (leaf, first) in enumerate(zip(self.frame.leaves, self._firsts, strict=True)):
            newest = np.array(frame[index], leaf.stored_dtype)
            if index in self._masks:
                leaves.append(newest)
            elif leaf.feature:
                older = before[first + 1 : first + depth] if before else [newest] * (depth - 1)
                leaves += [*map(np.copy, older), newest]
            elif before:
                older = np.delete(before[first], 0, axis)
                leaves.append(np.concatenate([older, np.expand_dims(newest, axis)], axis))
            else:
                leaves.append(np.stack([newest] * depth, axis))
        return leaves
