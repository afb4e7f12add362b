"""Gymnasium's spaces, and their values, as a simulator writes them in JSON."""

import base64
import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from gymnasium import spaces

MOST_NUMBERS = 1 << 22
"""In the observations or the actions of one line."""
_Size = Annotated[int, msgspec.Meta(ge=1, le=MOST_NUMBERS)]
_Start = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31)]


class _Written(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    """Its class name is its `type`."""


class Box(_Written):
    shape: Annotated[list[_Size], msgspec.Meta(max_length=8)]
    low: Any = None
    high: Any = None
    dtype: Literal["float32", "float64", "uint8", "int8", "int16", "int32", "int64"] = "float32"


class Discrete(_Written):
    n: _Size
    start: _Start = 0


class MultiDiscrete(_Written):
    nvec: Annotated[list[_Size], msgspec.Meta(min_length=1)]


class MultiBinary(_Written):
    n: _Size


class Text(_Written):
    max_length: _Size


class Dict(_Written):
    spaces: dict[str, "Written"]


class Tuple(_Written):
    spaces: list["Written"]


class Sequence(_Written):
    space: "Written"


class Graph(_Written):
    node_space: Box | Discrete
    edge_space: Box | Discrete | None = None


Written = Box | Discrete | MultiDiscrete | MultiBinary | Text | Dict | Tuple | Sequence | Graph


def numbers_in(written: Written | None) -> int:
    """It is known before any array is made."""
    match written:
        case Box():
            return math.prod(written.shape)
        case MultiDiscrete():
            return len(written.nvec)
        case MultiBinary(size) | Text(size):
            return size
        case Dict():
            return sum(map(numbers_in, written.spaces.values()))
        case Tuple():
            return sum(map(numbers_in, written.spaces))
        case Sequence():
            return numbers_in(written.space)
        case Graph():
            return numbers_in(written.node_space) + numbers_in(written.edge_space)
        case _:
            return 1


def built(written: Written) -> Any:
    match written:
        case Box():
            limits: Any = np.finfo("f4") if "float" in written.dtype else np.iinfo(written.dtype)
            bounds = (written.low, limits.min), (written.high, limits.max)
            low, high = (np.broadcast_to(_bound(*x), written.shape) for x in bounds)
            dtype = np.dtype(written.dtype)
            return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype.type)
        case Discrete():
            return spaces.Discrete(written.n, start=written.start)
        case MultiDiscrete():
            return spaces.MultiDiscrete(written.nvec)
        case MultiBinary():
            return spaces.MultiBinary(written.n)
        case Text():
            return spaces.Text(written.max_length)
        case Dict():
            return spaces.Dict({key: built(x) for key, x in written.spaces.items()})
        case Tuple():
            return spaces.Tuple(map(built, written.spaces))
        case Sequence():
            return spaces.Sequence(built(written.space))
        case Graph():
            edges = written.edge_space
            return spaces.Graph(built(written.node_space), edges and built(edges))


def _bound(given: Any, extreme: float) -> np.ndarray:
    """null stands for no bound, which JSON has no number for."""
    array = np.array(given, object)
    return np.where(np.equal(array, None), extreme, array)  # pyright: ignore


def value_of(space: Any, value: Any, path: str, count: int | None = None) -> Any:
    """One value, or with a `count` a list of that many as one batch. Raises ValueError."""
    if count is not None and not (isinstance(value, list) and len(value) == count):
        raise ValueError(f"{path} must be a list of {count}")
    each: Any = [value] if count is None else value
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = isinstance(space, spaces.Dict)
        parts: dict[Any, Any] = dict(space.items() if named else enumerate(space))  # pyright: ignore
        if not all(_holds(x, parts, named) for x in each):
            wanted = f"have the keys {', '.join(parts)}" if named else f"be a list of {len(parts)}"
            raise ValueError(f"{path} must {wanted}")
        found = {
            key: value_of(
                x, value[key] if count is None else [y[key] for y in each], f"{path}.{key}", count
            )
            for key, x in parts.items()
        }
        return found if named else tuple(found.values())
    if isinstance(space, spaces.Text | spaces.Sequence | spaces.Graph):
        ragged = [_ragged(space, x, path) for x in each]
        return ragged[0] if count is None else ragged
    if each and isinstance(each[0], str) and isinstance(space, spaces.Box):
        arrays = [_from_base64(space, x, path) for x in each]
        return arrays[0] if count is None else np.stack(arrays)
    shape = space.shape if count is None else (count, *space.shape)
    array = numbers(value, shape, space.dtype, path)
    if not isinstance(space, spaces.Box):
        first, options = 0, getattr(space, "nvec", 2)
        if isinstance(space, spaces.Discrete):
            first, options = space.start, space.n
        if ((array < first) | (array >= first + options)).any():
            raise ValueError(f"{path} is {value!r:.40}, which is outside {space}")
    return array


def numbers(value: Any, shape: tuple[int, ...], dtype: Any, path: str) -> np.ndarray:
    """null stands for a NaN, where the type has one."""
    try:
        given = np.array(value)
        given = np.array(value, float) if given.dtype == object else given
    except (ValueError, TypeError, OverflowError):
        given = np.array("")
    if given.dtype.kind not in "biuf":
        one, many = ("true or false",) * 2 if dtype is bool else ("a number", "numbers")
        wanted = f"{many}, in the shape {list(shape)}" if shape else one
        raise ValueError(f"{path} is {value!r:.40}, and must be {wanted}")
    if given.shape != shape and given.size + math.prod(shape):
        raise ValueError(f"{path} has the shape {list(given.shape)}, and not {list(shape)}")
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(dtype).reshape(shape)
    if array.dtype.kind != "f" and (array.ravel() != given.ravel()).any():
        raise ValueError(f"{path} holds a number that its type, {array.dtype}, cannot")
    return array


def _holds(value: Any, parts: dict[Any, Any], named: bool) -> bool:
    if named:
        return isinstance(value, dict) and value.keys() == parts.keys()
    return isinstance(value, list) and len(value) == len(parts)


def _from_base64(space: Any, text: Any, path: str) -> np.ndarray:
    try:
        data = base64.b64decode(text, validate=True)
        return np.frombuffer(data, space.dtype.newbyteorder("<")).reshape(space.shape)
    except (ValueError, TypeError):
        size = math.prod(space.shape) * space.dtype.itemsize
        raise ValueError(f"{path} must be numbers, or {size:,} bytes in base64") from None


def _ragged(space: Any, value: Any, path: str) -> Any:
    if isinstance(space, spaces.Text):
        return msgspec.convert(value, str)
    if isinstance(space, spaces.Sequence):
        return tuple(value_of(space.feature_space, x, path) for x in msgspec.convert(value, list))
    graph = msgspec.convert(value, dict[Literal["nodes", "edges", "edge_links"], list])
    nodes, edges, links = (graph.get(key, []) for key in ("nodes", "edges", "edge_links"))
    return spaces.GraphInstance(
        value_of(space.node_space, nodes, f"{path}.nodes", len(nodes)),
        space.edge_space and value_of(space.edge_space, edges, f"{path}.edges", len(links)),
        numbers(links, (len(links), 2), np.int64, f"{path}.edge_links"),
    )
