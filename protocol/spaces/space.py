"""Observation and action spaces as plain data.

An observation is a list of arrays, one for each leaf of its space. An action is two flat arrays:
the index of every discrete choice, and every continuous number, in units where -1 and 1 are the
bounds.
"""

import itertools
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


@dataclass(frozen=True)
class Agent:
    name: str
    role: str
    policy: int
    """Its place in `Spaces.policies`."""


@dataclass(frozen=True)
class Spaces:
    """All that the learner knows of an environment."""

    observation: Space
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask over all the discrete choices."""
    stacked_frames: int = 0
    """If above 0, the observation is a stack of this many frames, which travel once each."""
    mask_leaves: tuple[int, ...] = ()
    """The leaves of the observation that make up the mask, if that is where it comes from."""
    follows_ale_spec: bool = False
    """Whether an ALE id's registration counts in full. Otherwise only its sticky actions do."""
    agents: tuple[Agent, ...] = ()
    """Those of a PettingZoo environment. The fields above then describe its first policy."""
    other_policies: tuple["Spaces", ...] = ()
    wrapped_ale_frames: int = 0
    """If above 0, an ALE game's wrappers sit between the usual preprocessing and a stack of this
    many frames. Runs of earlier releases gave their wrappers the plain game."""
    joins_lives: bool = False
    """Whether an agent's memory and value reach across its deaths. In runs of earlier releases,
    each life was learned as an episode."""
    wrappers_checked: bool = field(default=False, compare=False)
    """Whether the probe looked for wrappers that keep statistics. Earlier releases did not."""
    critic_leaves: tuple[int, ...] = ()
    """The leaves of the observation that only the critic reads."""
    team_state: Space | None = None
    """What PettingZoo's `state()` returns, if the critic reads that too."""
    identity: Space | None = None
    """If the policy is told which agent it plays: a Discrete of places in `agents`."""
    look_alike: bool = field(default=False, compare=False)
    """Whether two of the policy's agents saw the same after a reset."""

    def __post_init__(self) -> None:
        leaves = self.observation.leaves
        if not set(self.critic_leaves) < set(range(len(leaves))):
            raise ValueError("the critic's keys do not fit the observation")
        if self.identity and self.identity.kind != "discrete":
            raise ValueError("the agents' identity is malformed")
        if (
            not all(0 <= index < len(leaves) for index in self.mask_leaves)
            or min(self.stacked_frames, self.wrapped_ale_frames) < 0
        ):
            raise ValueError("the mask or the stack does not fit the observation")
        if self.agents and {x.policy for x in self.agents} != set(range(len(self.policies))):
            raise ValueError("the agents do not fit the policies")

    @property
    def policies(self) -> tuple["Spaces", ...]:
        return self, *self.other_policies

    @cached_property
    def leaves(self) -> list[Space]:
        """All that is recorded at a step: the observation's leaves, the state's, the identity."""
        parts = self.observation, self.team_state, self.identity
        return [leaf for part in parts if part for leaf in part.leaves]

    @cached_property
    def paths(self) -> list[str]:
        """A name for each of `leaves`."""
        state = self.team_state.paths("state") if self.team_state else []
        return [*self.observation.observation_paths, *state, *["agent"] * bool(self.identity)]

    @cached_property
    def policy_leaves(self) -> list[int]:
        """The places in `leaves` of those that the policy reads. The identity's is -1."""
        own = [i for i in range(len(self.observation.leaves)) if i not in self.critic_leaves]
        return own + [-1] * bool(self.identity)

    @cached_property
    def policy_observation(self) -> Space:
        """The observation without the keys that only the critic reads."""
        return self.observation.without(self.critic_leaves)

    @cached_property
    def goal_leaves(self) -> tuple[int, int] | None:
        """The places of `achieved_goal` and `desired_goal`, if one agent has both in one shape."""
        places = {path: i for i, path in enumerate(self.paths) if not self.leaves[i].feature}
        first, second = (places.get(f"observation.{x}_goal") for x in ("achieved", "desired"))
        if self.agents or first is None or second is None:
            return None
        return (first, second) if self.leaves[first].shape == self.leaves[second].shape else None

    @cached_property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(agent.role for agent in self.agents))

    @cached_property
    def sides(self) -> list[frozenset[int]]:
        """Who plays against whom, as places in `agents`: the roles, or one role's agents."""
        if len(self.roles) == 1:
            return [frozenset([index]) for index in range(len(self.agents))]
        return [
            frozenset(index for index, agent in enumerate(self.agents) if agent.role == role)
            for role in self.roles
        ]

    def holding(self, most: int) -> "Spaces":
        """The same, with room for that many entities in each sequence."""
        return replace(
            self,
            observation=self.observation.holding(most),
            team_state=self.team_state and self.team_state.holding(most),
            other_policies=tuple(x.holding(most) for x in self.other_policies),
        )

    @property
    def mask_apart(self) -> bool:
        """Whether a mask comes beside the observation."""
        return self.masked and not self.mask_leaves

    def observed_mask(self, leaves: Sequence[np.ndarray] | Mapping[int, np.ndarray]) -> np.ndarray:
        """The masks [N, options] within observations [N, ...]."""
        parts = self.mask_sizes.items()
        return np.hstack([leaves[i].reshape(len(leaves[i]), -1)[:, -n:] for i, n in parts]) != 0

    @cached_property
    def mask_sizes(self) -> dict[int, int]:
        """For each of `mask_leaves`, how many of its last numbers count. In a stack of frames,
        only the newest mask says what is legal."""
        sizes = {i: self.observation.leaves[i].size for i in self.mask_leaves}
        return {i: x * sum(self.choice_counts) // sum(sizes.values()) for i, x in sizes.items()}

    @cached_property
    def choice_counts(self) -> tuple[int, ...]:
        """The number of options in each discrete choice of an action."""
        return tuple(
            count
            for leaf in self.action.leaves
            for count in ((2,) * leaf.size if leaf.kind == "multibinary" else leaf.counts)
        )

    @cached_property
    def continuous_size(self) -> int:
        return sum(leaf.size for leaf in self.action.leaves if leaf.kind == "box")

    def ordered_like(self, other: "Spaces") -> "Spaces":
        """With the first policy's keys in the other's order. A flat mask fixes the action's."""
        action = self.action if self.masked else self.action.ordered_like(other.action)
        observation = self.observation.ordered_like(other.observation)
        return replace(self, observation=observation, action=action)

    def difference(self, other: "Spaces") -> str | None:
        """Say how `other` differs from these spaces."""
        if self.agents != other.agents:
            ours, theirs = ([agent.name for agent in x.agents] for x in (self, other))
            if ours == theirs:
                return "its agents share their policies in another way"
            return f"its agents are {_listed(theirs)}, not {_listed(ours)}"
        pairs = zip(self.policies, other.policies, strict=True)
        return next(filter(None, itertools.starmap(Spaces.policy_difference, pairs)), None)

    def policy_difference(self, other: "Spaces") -> str | None:
        """The same, for the first policy alone."""
        for name in "observation", "action":
            if getattr(self, name).holding(1) != getattr(other, name).holding(1):
                return f"its {name} space is {getattr(other, name)}, not {getattr(self, name)}"
        if self.mask_apart != other.mask_apart:
            return f"it has {'an' if other.mask_apart else 'no'} action mask"
        same = self.stacked_frames == other.stacked_frames
        return None if same else "its frames are stacked in another way"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + " and more" * (len(names) > 6) if names else "a single one"
