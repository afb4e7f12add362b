"""What the shapes of the spaces say about a problem: its tables of things, grids, ids and words."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...system.errors import ConfigError
from .masks import mask_places
from .space import Space
from .spaces import Spaces

MANY_IDS = 1000  # A one-hot input of this many options costs more than the rest of the network.
_MOST_NUMBERS, _MOST_CELLS, _MOST_PLANES = 1024, 20 * 20, 32  # of a small grid
_LEAST_ROWS, _LEAST_ROWS_OF_VECTORS = 3, 5  # Fewer match the action's size too often by chance.


class Table(NamedTuple):
    """Things of one kind. Each field but the last holds places in `Spaces.leaves`, or choices."""

    columns: tuple[int, ...]
    """The leaves with a row for each thing."""
    edges: tuple[int, ...] = ()
    pointers: tuple[int, ...] = ()
    """Discrete leaves that name a row."""
    choices: tuple[int, ...] = ()
    """The action's choices that pick a row, by their places in `Spaces.choice_counts`."""
    masks: tuple[int, ...] = ()
    """Leaves that have a number for each option of a sequence, and so are left unread."""
    sure: bool = False
    """Whether that is known. A guess leaves the plain network at work too."""


class Structure(NamedTuple):
    tables: list[Table]
    grids: dict[int, tuple[int, ...]]
    """For each small grid, the choices that may pick one of its cells."""
    ids: list[int]
    texts: list[int]

    def described(self, spaces: Spaces) -> str:
        def named(places: Sequence[int]) -> str:
            return ", ".join(key_of(spaces.paths[i]) for i in places)

        parts = []
        for table in self.tables:
            kind = "nodes" if table.edges else "rows"
            how = "passes messages between" if table.edges else "pools"
            how = f"{how} and scores" if table.choices and table.edges else how
            how = "scores" if table.choices and not table.edges else how
            guess = " (a guess, beside a plain head)" * (bool(table.choices) and not table.sure)
            parts.append(f"{how} the {kind} of {named(table.columns)}{guess}")
        others = ("convolves", self.grids), ("embeds", self.ids), ("reads the words of", self.texts)
        parts += [f"{how} {named([*places])}" for how, places in others if places]
        return "; ".join(parts)


def key_of(path: str) -> str:
    """A leaf as a user names it."""
    return path.removeprefix("observation.")


def grid_axes(leaf: Space) -> tuple[int, int] | None:
    """The axes of height and width, if the leaf is a grid that is too small for a strided CNN."""
    shape = leaf.shape
    if leaf.feature or len(set(leaf.counts)) > 1 or len(shape) < 2:
        return None
    axes = dataclasses.replace(leaf, kind="box", counts=(), low=()).image_axes
    if len(shape) == 2:  # A matrix of floats is more often a table, unless it is square.
        whole = "float" not in leaf.dtype and max(shape) <= 2 * min(shape) >= 8
        axes = (0, 1) if whole or shape[0] == shape[1] > 4 else None
    cells = math.prod(shape[i] for i in axes or ())
    small = leaf.size <= _MOST_NUMBERS or (
        cells <= _MOST_CELLS and leaf.size <= _MOST_PLANES * cells
    )
    return axes if small else None


def structure_of(spaces: Spaces, choose_from: Sequence[str], *, wanted: bool) -> Structure:
    """Unless it is `wanted`, it holds only graphs and texts, which nothing else can read."""
    leaves, masks = dict(enumerate(spaces.leaves)), mask_places(spaces.observation)
    own = {i: x for i, x in leaves.items() if i < len(spaces.observation.leaves) and not x.reads}
    tables = [
        Table((i,), (i + 1,) * (x.reads == "nodes"))
        for i, x in leaves.items()
        if x.reads == "nodes" or (wanted and x.feature and not x.reads)
    ]
    texts = [i for i, x in leaves.items() if x.reads == "text" or (wanted and x.reads == "bytes")]
    if not wanted:
        return Structure(tables, {}, [], texts)
    counts = dict(enumerate(spaces.choice_counts))
    grids = {i: axes for i, x in own.items() if i not in masks and (axes := grid_axes(x))}
    if choose_from:
        named = _named_table(spaces, choose_from, tables, own)
        tables = [named, *(x for x in tables if x.columns != named.columns)]
    else:
        many = tuple(choice for choice, count in counts.items() if count >= _LEAST_ROWS)
        tables = [x._replace(choices=many) for x in tables]
        tables += _guessed_tables(own, counts, {*grids, *masks})
    taken = {i for table in tables for i in table.columns + table.pointers}
    cells = {i: math.prod(own[i].shape[x] for x in axes) for i, axes in grids.items()}
    known = {choice for table in tables if table.sure for choice in table.choices}
    picks = {
        i: tuple(x for x, count in counts.items() if count - size in (0, 1) and x not in known)
        for i, size in cells.items()
        if i not in taken
    }
    free = (i for i in own if i not in taken and i not in grids)
    ids = [i for i in free if max(own[i].counts, default=0) >= MANY_IDS]
    return Structure(tables, picks, ids, texts)


def with_sizes_of(spaces: Spaces, other: Spaces) -> Spaces:
    """The same spaces, with as many things and options as `other` has."""
    if (spaces.paths, spaces.action.paths("")) != (other.paths, other.action.paths("")):
        return spaces
    pairs = zip(spaces.observation.leaves, other.observation.leaves, strict=True)
    leaves = (ours if ours.feature or ours == theirs else theirs for ours, theirs in pairs)
    observation = spaces.observation.with_leaves(leaves)
    return dataclasses.replace(spaces, observation=observation, action=other.action)


def _with_rows(own: dict[int, Space], rows: int) -> list[int]:
    return [
        i
        for i, x in own.items()
        if x.shape[:1] == (rows,)
        and not (x.feature or x.image_axes)
        and all(v == v[: len(v) // rows] * rows for v in (x.counts, x.low))
    ]


def _pointers(own: dict[int, Space], rows: int) -> tuple[int, ...]:
    """A pointer may have one more value, which stands for no row."""
    ranges = {i: (x.low[0], x.counts[0]) for i, x in own.items() if x.kind == "discrete"}
    return tuple(i for i, x in ranges.items() if x in ((0, rows), (0, rows + 1), (-1, rows + 1)))


def _guessed_tables(
    own: dict[int, Space], counts: dict[int, int], no_evidence: set[int]
) -> Iterator[Table]:
    """A choice may have one more option than there are rows, such as waiting."""
    for rows in sorted({count - spare for count in counts.values() for spare in (0, 1)}):
        columns = _with_rows(own, rows) if rows >= _LEAST_ROWS else []
        evidence = [own[i] for i in columns if i not in no_evidence]
        vectors = len(evidence) > 1 and rows >= _LEAST_ROWS_OF_VECTORS
        if vectors or any(len(x.shape) > 1 for x in evidence):
            choices = tuple(choice for choice, count in counts.items() if count - rows in (0, 1))
            yield Table(tuple(columns), (), _pointers(own, rows), choices)


def _named_table(
    spaces: Spaces, keys: Sequence[str], sequences: list[Table], own: dict[int, Space]
) -> Table:
    paths = [f"{key_of(x)}." for x in spaces.observation.observation_paths]
    roots = ["" if key == "observation" else f"{key}." for key in keys]
    if unknown := [x for x in roots if not any(path.startswith(x) for path in paths)]:
        known = ", ".join(path[:-1] for path in paths)
        raise ConfigError(f"choose_from has {unknown[0][:-1]!r}. Name some of these: {known}.")
    places = tuple(i for i, path in enumerate(paths) if path.startswith(tuple(roots)))
    counts = spaces.choice_counts
    if counts and not set(places) & set(spaces.critic_leaves):
        for table in sequences:
            if places in (table.columns, table.columns + table.edges):
                choices = tuple(i for i, count in enumerate(counts) if count == max(counts))
                return table._replace(choices=choices, masks=spaces.mask_leaves, sure=True)
        for rows in counts:
            if set(places) <= set(fitting := _with_rows(own, rows)):
                columns = tuple(i for i in fitting if i in places + spaces.mask_leaves)
                choices = tuple(i for i, count in enumerate(counts) if count == rows)
                return Table(columns, (), _pointers(own, rows), choices, sure=True)
    raise ConfigError(
        f"choose_from is {', '.join(keys)}, which the action {spaces.action} cannot pick from. "
        "Name one Sequence or Graph that the policy sees, or arrays with a row for each option."
    )
