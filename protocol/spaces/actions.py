"""From the policy's flat actions to the environment's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .space import Space
from .spaces import Spaces

_WIDE_RANGE = 1e6


@dataclass(frozen=True)
class LeafRule:
    """An action leaf is clip(flat[columns] * scale + offset, low, high)."""

    leaf: Space
    columns: slice
    scale: np.ndarray
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _sets_scale(leaf: Space, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each element of a Box, whether -1 and 1 stand for its bounds."""
    narrow = high - low < _WIDE_RANGE
    if not leaf.scales_any_range:
        return narrow
    finite = np.isfinite(high - low)
    if "int" in leaf.dtype:  # Gymnasium writes an integer type's extremes for infinity.
        limits = np.iinfo(leaf.dtype)
        finite &= (high < float(limits.max)) & ((low > float(limits.min)) | (low == 0))
    return narrow | finite


class ActionDecoder:
    def __init__(self, space: Space) -> None:
        self.space = space
        self.rules: list[LeafRule] = []
        used = {True: 0, False: 0}
        for leaf in space.leaves:
            box = leaf.kind == "box"
            columns = slice(used[box], used[box] + leaf.size)
            used[box] = columns.stop
            low = np.array([-np.inf if x is None else x for x in leaf.low or [0] * leaf.size])
            high = np.array([np.inf if x is None else x for x in leaf.high or [None] * leaf.size])
            if box:
                bounded = _sets_scale(leaf, low, high)
                scale = np.where(bounded, (high - low) / 2, 1.0)
                offset = np.where(bounded, low + scale, np.clip(0.0, low + 1, high - 1))
            else:
                scale, offset = np.ones(leaf.size, np.int64), low.astype(np.int64)
            self.rules.append(LeafRule(leaf, columns, scale, offset, low, high))

    def batched(self, discrete: np.ndarray, continuous: np.ndarray) -> list[np.ndarray]:
        """One array [N, *shape] for each leaf, from flat actions [N, choices] and [N, numbers]."""
        parts = []
        for rule in self.rules:
            if rule.leaf.kind == "box":
                part = continuous[:, rule.columns] * rule.scale + rule.offset
                part = np.minimum(np.maximum(part, rule.low), rule.high)
                part = part if rule.leaf.dtype.startswith("float") else np.rint(part)
            else:
                part = discrete[:, rule.columns] + rule.offset
            parts.append(part.astype(rule.leaf.dtype).reshape(-1, *rule.leaf.shape))
        return parts

    def each(self, discrete: np.ndarray, continuous: np.ndarray) -> list[Any]:
        """N actions, each as `env.step` takes it."""
        columns = [
            part.tolist() if leaf.kind == "discrete" else [part[i, ...] for i in range(len(part))]
            for leaf, part in zip(
                self.space.leaves, self.batched(discrete, continuous), strict=True
            )
        ]
        if not self.space.children:
            return columns[0]
        return [self.space.assemble(iter(row)) for row in zip(*columns, strict=True)]


def random_actions(
    spaces: Spaces, count: int, masks: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Flat actions, drawn evenly from the legal ones."""
    counts = spaces.choice_counts
    scores = rng.random((count, sum(counts))) + (0 if masks is None else masks)
    choices = [part.argmax(1) for part in np.split(scores, np.cumsum(counts, dtype=int), 1)[:-1]]
    discrete = np.array(choices, np.int64).reshape(len(counts), count).T
    return discrete, rng.uniform(-1, 1, (count, spaces.continuous_size))
