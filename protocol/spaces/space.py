"""Observation and action spaces as plain data.

An observation is a list of arrays, one for each leaf of its space. An action is two flat arrays:
the index of every discrete choice, and every continuous number, in units where -1 and 1 are the
bounds.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np

from ...system.errors import ConfigError

_EDGES_FOR_A_NODE = 8
Finite = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]


@dataclass(frozen=True)
class Space:
    kind: str
    """box, discrete, multidiscrete, multibinary or sequence for a leaf; dict or tuple for a
    branch."""
    shape: tuple[int, ...] = ()
    dtype: str = ""
    low: tuple[Finite | None, ...] = ()
    """For each element: an action's lower bound (None if it has none), or its first choice."""
    high: tuple[Finite | None, ...] = ()
    counts: tuple[int, ...] = ()
    """The number of choices for each element of a discrete or multidiscrete leaf."""
    keys: tuple[str, ...] = ()
    children: tuple["Space", ...] = ()
    height_axis: int | None = field(default=None, compare=False)
    """Set for a board whose sides are not its two largest neighbouring axes."""
    carried_as: str = field(default="", compare=False)
    """The type in which a Box's observations travel, where the usual one would change them."""
    scales_any_range: bool = field(default=False, compare=False)
    """Whether a Box action's bounds set its scale however far apart they are. Otherwise a
    range of a million or more counts as unbounded."""
    feature: "Space | None" = None
    """The space of one entity in a sequence. `entities.py` describes the leaf that holds them."""
    stacks: bool = field(default=False, compare=False)
    """Whether a sequence comes as arrays with a leading axis, and not as a tuple of entities."""
    reads: str = field(default="", compare=False)
    """A `graph` is a dict of the sequences `nodes` and `edges`, and each edge begins with its
    `links`. A `text` is a Box of bytes, and so are `bytes` that an environment gives as such."""

    def __post_init__(self) -> None:
        """A space may come from a file or from the wire."""
        if self.kind in ("dict", "tuple"):
            sound = self.children and len(self.keys) == len(self.children) * (self.kind == "dict")
        elif self.kind == "sequence":
            parts = self.feature.leaves if self.feature else []
            sound = (
                parts
                and not any(part.feature for part in parts)
                and self.shape[1:] == (1 + sum(part.size for part in parts),)
                and self.shape[0] > 0
                and self.dtype == self.carried_as in ("float32", "float64")
            )
        else:
            chosen = self.kind in ("discrete", "multidiscrete")
            sound = (
                (chosen or self.kind in ("box", "multibinary"))
                and re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64|128)", self.dtype)
                and min(self.shape + self.counts, default=1) > 0
                and len(self.counts) == self.size * chosen
                and len(self.low) in (self.size, len(self.counts))
                and len(self.high) == len(self.low) * (not chosen)
                and not (chosen and None in self.low)
                and self.height_axis in (None, *range(len(self.shape) - 1))
                and self.carried_as in ("", "float32", "float64", "int64")
                and (self.kind == "box" or not self.carried_as)
                and self.feature is None
            )
        if not sound:
            raise ValueError(f"this {self.kind!r:.20} space is malformed")

    @cached_property
    def leaves(self) -> list["Space"]:
        if self.kind in ("dict", "tuple"):
            return [leaf for child in self.children for leaf in child.leaves]
        return [self]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_dtype(self) -> np.dtype:
        """The type in which observations of this leaf travel."""
        if self.carried_as:
            return np.dtype(self.carried_as)
        if self.counts:
            return np.dtype(np.int64)
        small = self.kind == "multibinary" or self.dtype in ("uint8", "bool")
        return np.dtype(np.uint8 if small else np.float32)

    @cached_property
    def image_axes(self) -> tuple[int, int] | None:
        """The axes of height and width if this leaf is an image. The others are its channels."""
        shape = self.shape
        if self.kind != "box" or not 2 <= len(shape) <= 4:
            return None
        if len(shape) == 2:
            return (0, 1) if self.dtype == "uint8" and min(shape) >= 16 else None
        first = self.height_axis
        if first is None:
            first = max(reversed(range(len(shape) - 1)), key=lambda i: shape[i] * shape[i + 1])
        return (first, first + 1) if min(shape[first : first + 2]) >= 5 else None

    def paths(self, root: str) -> list[str]:
        """A name for each leaf, such as `observation.arm.0`."""
        if self.kind not in ("dict", "tuple"):
            return [root]
        names = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [path for name, child in names for path in child.paths(f"{root}.{name}")]

    @cached_property
    def observation_paths(self) -> list[str]:
        return self.paths("observation")

    def flatten(self, value: Any) -> list[Any]:
        """The parts of a value of this space, one for each leaf."""
        if self.kind not in ("dict", "tuple"):
            return [value]
        if self.reads == "graph" and not isinstance(value, Mapping):
            return self._graph_parts(value)
        names = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [part for name, child in names for part in child.flatten(value[name])]

    def flatten_each(self, values: Sequence[Any]) -> list[Any]:
        """For each leaf, its parts in all of the `values`. The tree is walked only once."""
        if self.kind not in ("dict", "tuple"):
            return [values]
        if self.reads == "graph":
            return list(zip(*map(self.flatten, values), strict=True))
        names = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [x for name, child in names for x in child.flatten_each([v[name] for v in values])]

    def _graph_parts(self, graph: Any) -> list[Any]:
        if not hasattr(graph, "nodes"):  # A batch holds one graph for each row.
            return list(zip(*map(self._graph_parts, graph), strict=True))
        links = np.reshape([] if graph.edge_links is None else graph.edge_links, (-1, 2))
        if len(links) and not 0 <= links.min() <= links.max() < len(graph.nodes):
            raise ConfigError(
                f"A graph has {len(graph.nodes)} nodes, but its edge_links reach from "
                f"{links.min()} to {links.max()}. Number the nodes from 0."
            )
        edges = {"links": links, "features": graph.edges} if len(links) else ()
        return [graph.nodes if key == "nodes" else edges for key in self.keys]

    def assemble(self, parts: Iterator[Any]) -> Any:
        """The inverse of `flatten`."""
        if self.kind not in ("dict", "tuple"):
            return next(parts)
        values = tuple(child.assemble(parts) for child in self.children)
        return dict(zip(self.keys, values, strict=True)) if self.kind == "dict" else values

    def with_leaves(self, leaves: Iterator["Space"]) -> "Space":
        """The same tree with other leaves."""
        if self.kind not in ("dict", "tuple"):
            return next(leaves)
        return replace(self, children=tuple(child.with_leaves(leaves) for child in self.children))

    def ordered_like(self, other: "Space") -> "Space":
        """The same tree, with each Dict's keys in the order of the other's, if those are equal."""
        if set(self.keys) != set(other.keys) or len(self.children) != len(other.children):
            return self
        children = [self.children[self.keys.index(key)] for key in other.keys] or self.children
        pairs = zip(children, other.children, strict=True)
        return replace(self, keys=other.keys, children=tuple(a.ordered_like(b) for a, b in pairs))

    def without(self, dropped: Collection[int], first: int = 0) -> "Space":
        """The same tree without the leaves at those places. At least one must remain."""
        kept = []
        for place, child in enumerate(self.children):
            if any(first + i not in dropped for i in range(len(child.leaves))):
                kept.append((place, child.without(dropped, first)))
            first += len(child.leaves)
        keys = tuple(self.keys[place] for place, _ in kept) if self.keys else ()
        return replace(self, keys=keys, children=tuple(child for _, child in kept))

    def holding(self, most: int) -> "Space":
        """The same tree, with room for that many entities in each sequence."""
        return self.with_leaves(
            replace(x, shape=(most * x.rows_each, x.shape[1])) if x.feature else x
            for x in self.leaves
        )

    @property
    def rows_each(self) -> int:
        """How many rows a sequence has for each of `max_entities`."""
        return _EDGES_FOR_A_NODE if self.reads == "edges" else 1

    def __str__(self) -> str:
        if self.reads == "text":
            return f"Text({self.size} bytes)"
        if self.reads == "graph":
            return f"Graph({', '.join(str(x.feature) for x in self.children)})"
        if self.feature is not None:
            return f"Sequence({self.feature})"
        if self.kind == "dict":
            pairs = zip(self.keys, self.children, strict=True)
            return f"Dict({', '.join(f'{key}: {child}' for key, child in pairs)})"
        if self.kind == "tuple":
            return f"Tuple({', '.join(map(str, self.children))})"
        if self.kind == "multibinary":
            return f"MultiBinary({self.shape})"
        if self.kind == "box":
            bounds = f"{_brief(self.low)}, {_brief(self.high)}, " if self.low else ""
            return f"Box({bounds}{self.shape}, {self.dtype})"
        start = f", start={_brief(self.low)}" if any(self.low) else ""
        if self.kind == "discrete":
            return f"Discrete({self.counts[0]}{start})"
        return f"MultiDiscrete({list(self.counts)}{start})"


def _brief(values: Sequence[float | None]) -> str:
    words = ["unbounded" if value is None else f"{value:g}" for value in values]
    return words[0] if len(set(words)) == 1 else f"[{', '.join(words)}]"
