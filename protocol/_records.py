"""Frozen dataclasses to and from plain data, with every type checked on the way in."""

import dataclasses
import functools
import math
import types
from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ._errors import ProtocolError

Record = TypeVar("Record")


def to_plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: to_plain(getattr(value, name)) for name in value.__dataclass_fields__}
    return value


def from_plain(kind: type[Record], value: Any) -> Record:
    """Build a `kind` from untrusted data. Unknown keys are ignored, so fields can be added."""
    try:
        return _reader(kind)(value)
    except RecursionError:
        raise ProtocolError(f"a {kind.__name__} is nested too deeply") from None


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, inner = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind):
        return functools.partial(_read_record, kind, get_type_hints(kind))
    if origin is tuple:
        return lambda value: tuple(map(_reader(inner[0]), _expect(list, value)))
    if origin is dict:
        return lambda value: {
            _expect(str, key): _reader(inner[1])(item) for key, item in _expect(dict, value).items()
        }
    if origin is types.UnionType:  # Only `X | None` is used.
        return lambda value: None if value is None else _reader(inner[0])(value)
    if kind is float:
        return _read_float
    return (lambda value: value) if kind is Any else functools.partial(_expect, kind)


def _read_record(kind: Any, hints: dict[str, Any], value: Any) -> Any:
    _expect(dict, value)
    known = {name: _reader(hint)(value[name]) for name, hint in hints.items() if name in value}
    try:
        return kind(**known)
    except TypeError:
        missing = ", ".join(sorted(hints.keys() - known.keys()))
        raise ProtocolError(f"a {kind.__name__} lacks {missing}") from None


def _read_float(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or abs(value) > 1e100:
        raise ProtocolError(f"expected a finite number, got {value!r:.40}")
    return float(value)


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ProtocolError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value
