"""Gymnasium spaces as the protocol's plain data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ...protocol.spaces.space import Space
from ...protocol.spaces.texts import holds_words
from ...system.errors import ConfigError

_CHARACTER_BYTES = 4  # the most in UTF-8
_MISSION_LENGTH = 128  # MiniGrid's space states none.
_HUGE = 1e30  # Environments write float32's maximum where they mean infinity.


def describe_space(space: Any, role: str, path: str = "", *, max_entities: int = 1) -> Space:
    """`role` is "observation" or "action"."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        named = isinstance(space, spaces.Dict)
        items = list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        if named and not all(isinstance(key, str) for key, _ in items):
            raise ConfigError(f"The {role} space's Dict has keys that are not text. Rename them.")
        return Space(
            "dict" if named else "tuple",
            keys=tuple(str(key) for key, _ in items) if named else (),
            children=tuple(
                describe_space(part, role, f"{path}[{key!r}]", max_entities=max_entities)
                for key, part in items
            ),
        )
    if isinstance(space, spaces.Sequence) and role == "observation":
        feature = describe_space(space.feature_space, role, f"{path}[:]")
        return _sequence(feature, path, stacks=space.stack).holding(max_entities)
    if isinstance(space, spaces.Graph) and role == "observation":
        return _graph(space, path).holding(max_entities)
    mission = any(kind.__name__ == "MissionSpace" for kind in type(space).__mro__)
    if (mission or isinstance(space, spaces.Text)) and role == "observation":
        size = _CHARACTER_BYTES * max(1, getattr(space, "max_length", _MISSION_LENGTH))
        return Space("box", (size,), "uint8", reads="text")
    shape = tuple(int(side) for side in getattr(space, "shape", None) or ())
    dtype = str(getattr(space, "dtype", ""))
    if isinstance(space, spaces.Box) and all(shape):
        if role == "observation":
            return Space("box", shape, dtype, height_axis=board_axis(shape))
        low, high = _bounds(space.low), _bounds(space.high)
        return Space("box", shape, dtype, low, high, scales_any_range=True)
    if isinstance(space, spaces.Discrete):
        return Space("discrete", (), dtype, _bounds(space.start), counts=(int(space.n),))
    if isinstance(space, spaces.MultiDiscrete) and all(shape):
        counts = tuple(space.nvec.ravel().tolist())
        return Space("multidiscrete", shape, dtype, _bounds(space.start), counts=counts)
    if isinstance(space, spaces.MultiBinary):
        return Space("multibinary", shape, dtype)
    if type(space).__module__.startswith("gym."):
        raise ConfigError(
            f"The {role} space comes from the old gym package. Import spaces and Env from "
            "gymnasium instead, or wrap the environment with shimmy."
        )
    what = "missing" if space is None else f"{type(space).__name__}, which pronk cannot use"
    raise ConfigError(
        f"The {role} space{path} is {what}. Use Box, Discrete, MultiDiscrete or MultiBinary, "
        f"alone or in a {'Sequence, ' * (role == 'observation')}Dict or Tuple, none of them empty"
        f"{', or else a Graph or a Text' * (role == 'observation')}; "
        "a wrapper can convert or remove the rest."
    )


def _graph(space: spaces.Graph, path: str) -> Space:
    nodes = describe_space(space.node_space, "observation", f"{path}.nodes")
    parts = {"links": Space("box", (2,), "int32", reads="links")}
    if space.edge_space is not None:
        parts["features"] = describe_space(space.edge_space, "observation", f"{path}.edges")
    edges = Space("dict", keys=tuple(parts), children=tuple(parts.values()))
    children = _sequence(nodes, path, "nodes"), _sequence(edges, path, "edges")
    return Space("dict", keys=("nodes", "edges"), children=children, reads="graph")


def _sequence(feature: Space, path: str, reads: str = "", *, stacks: bool = True) -> Space:
    feature = carried(feature, [])
    if any(part.feature or part.reads == "text" for part in feature.leaves):
        raise ConfigError(
            f"The observation space{path} is a Sequence that holds a Sequence, a Graph or a Text, "
            "which pronk cannot use. Put the two side by side in a Dict."
        )
    wide = any(
        x.carried_as or (x.counts and max(abs(low or 0) for low in x.low) + max(x.counts) > 2**24)
        for x in feature.leaves
    )
    dtype, numbers = "float64" if wide else "float32", sum(x.size for x in feature.leaves)
    shape = 1, numbers + 1
    return Space(
        "sequence", shape, dtype, carried_as=dtype, feature=feature, stacks=stacks, reads=reads
    )


def carried(space: Space, observations: Sequence[Sequence[Any]]) -> Space:
    """Give each Box the type that carries it unchanged, judging by the leaves of real observations.

    Environments often return another type than they declare, so both count.
    """
    leaves = []
    for index, leaf in enumerate(space.leaves):
        if leaf.kind == "box" and not leaf.reads:
            real = {np.asarray(parts[index]).dtype for parts in observations}
            words = {holds_words(leaf, parts[index]) for parts in observations} == {True}
            carrier = _carrier(leaf.dtype, real)
            leaf = dataclasses.replace(leaf, carried_as=carrier, reads="bytes" * words)
        leaves.append(leaf)
    return space.with_leaves(iter(leaves))


def _carrier(declared: str, real: set[np.dtype]) -> str:
    floats = any(dtype.kind == "f" for dtype in real)
    if declared in ("uint8", "bool"):
        return "float32" if floats else ""
    if declared in ("int64", "uint64") and not floats:
        return "int64"
    # float32 holds 24 bits of a number, which is enough for the types of two bytes or fewer.
    wide = (x.itemsize > (4 if x.kind == "f" else 2) for x in (np.dtype(declared), *real))
    return "float64" if any(wide) else ""


def _bounds(values: Any) -> tuple[float | None, ...]:
    return tuple(float(x) if abs(x) < _HUGE else None for x in np.ravel(values).tolist())


def board_axis(shape: tuple[int, ...]) -> int | None:
    """Where a board's sides are: two equal neighbours, or else two small and similar ones."""
    pairs = {axis: sorted(shape[axis : axis + 2]) for axis in reversed(range(len(shape) - 1))}
    ratios = {
        axis: long / short
        for axis, (short, long) in pairs.items()
        if short >= 5
        and (long == short or long <= min(32, 1.5 * short))
        and max(shape) <= 32 * long
    }
    return min(ratios, key=ratios.__getitem__, default=None) if len(shape) > 2 else None
