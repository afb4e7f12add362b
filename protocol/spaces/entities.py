"""A `Sequence` of entities as one leaf of a fixed shape.

The leaf is [most, numbers + 1]. Each row holds the numbers of one entity and then a 1. The rows
after the last entity are all 0.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...system.errors import ConfigError
from .space import Space
from .texts import as_text


def columns(feature: Space) -> list[slice]:
    """Where each of the feature's leaves lies in a row."""
    ends = np.cumsum([part.size for part in feature.leaves]).tolist()
    return [slice(end - part.size, end) for part, end in zip(feature.leaves, ends, strict=True)]


def entity_rows(leaf: Space, value: Any, path: str) -> np.ndarray:
    """[entities, numbers], from a value of the Sequence in either of its two forms."""
    assert leaf.feature is not None
    feature = leaf.feature
    try:
        if not len(value):
            return np.zeros((0, leaf.shape[1] - 1))
        if not feature.children:
            parts = [value]
        elif isinstance(value, dict) or (leaf.stacks and feature.kind == "tuple"):
            parts = feature.flatten(value)
        else:
            parts = feature.flatten_each(value)
        dtype, pairs = leaf.stored_dtype, zip(parts, feature.leaves, strict=True)
        return np.concatenate([_column(np.asarray(x, dtype), part) for x, part in pairs], 1)
    except (KeyError, IndexError, TypeError, ValueError):
        raise ConfigError(
            f"The {path} is {value!r:.80}, which is not of the space {leaf}. Make the two agree."
        ) from None


def padded(leaf: Space, values: Iterable[Any], path: str, *, grow: bool = False) -> np.ndarray:
    """The leaves [N, most, numbers + 1] of N values. With `grow`, any number of entities fits."""
    tables, most = [entity_rows(leaf, value, path) for value in values], leaf.shape[0]
    longest = max(map(len, tables), default=0)
    if longest > most and not grow:
        room = f", which gives room for {most}" * (leaf.rows_each > 1)
        raise ConfigError(
            f"The {path} holds {longest} entities, but max_entities is {most // leaf.rows_each}"
            f"{room}. Raise --max-entities to {-(-longest // leaf.rows_each)} or more."
        )
    result = np.zeros((len(tables), max(most, longest), leaf.shape[1]), leaf.stored_dtype)
    for rows, table in zip(result, tables, strict=True):
        rows[: len(table), :-1], rows[: len(table), -1] = table, 1
    return result


def unpadded(space: Space, leaves: Iterable[np.ndarray]) -> Any:
    """One observation as its environment gave it. Any leaves beyond the space's are ignored."""
    leaves = iter(leaves)
    if not space.children:
        part = next(leaves)
        if space.feature:
            return _entities(space, part)
        return as_text(part) if space.reads == "text" else part
    values = [unpadded(child, leaves) for child in space.children]
    if space.reads == "graph" and len(values) == 2:
        from gymnasium.spaces import GraphInstance

        return GraphInstance(values[0], values[1].get("features"), values[1]["links"])
    return dict(zip(space.keys, values, strict=True)) if space.keys else tuple(values)


def _entities(leaf: Space, array: np.ndarray) -> Any:
    assert leaf.feature is not None
    feature, rows = leaf.feature, array[array[:, -1] > 0]
    parts = [
        rows[:, place].reshape(len(rows), *part.shape).astype(part.dtype)
        for part, place in zip(feature.leaves, columns(feature), strict=True)
    ]
    if leaf.stacks:
        return feature.assemble(iter(parts))
    return tuple(feature.assemble(iter(entity)) for entity in zip(*parts, strict=True))


def _column(x: np.ndarray, part: Space) -> np.ndarray:
    if len(x) and x.shape[1:] != part.shape and _sides(x.shape[1:]) != _sides(part.shape):
        raise ValueError("an entity has another shape")
    return x.reshape(len(x), part.size)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
