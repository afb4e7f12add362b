"""Turn what people type, in a flag, a file or Python, into a value of a setting's type."""

import ast
import contextlib
import json
import numbers
import os
import re
import types
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from ..system.errors import ConfigError

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*([kmb]?)", re.ASCII)
_NAN = "\0"  # It has no literal, so a table that holds one keeps only the types of JSON.
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_THOUSANDS_BY_DOTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_THOUSANDS_BY_COMMAS = re.compile(r"(?<![\d.])(\d{1,3},0\d\d|\d,\d{3})(?![\d.])")
_DOUBTFUL_WORDS = {"yes": True, "on": True, "no": False, "off": False, "none": None, "null": None}
_WORDS = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
    "none": None,
    "": None,
}


class AmbiguousError(ValueError):
    """Its text names two readings, and how to write each."""


class TypedNumber(float):
    """A float from a file, which remembers how it was written."""

    def __init__(self, text: str) -> None:
        self.text = text


def coerce(kind: Any, value: Any) -> Any:
    """Return the first reading of `value` that is a `kind`, or raise ValueError."""
    if get_origin(kind) is dict:
        return _table(value)
    _refuse_thousands(kind, value.text if isinstance(value, TypedNumber) else value)
    if get_origin(kind) is tuple and isinstance(value, str | list | tuple):
        items = (
            filter(None, split_at_commas(value.strip().strip("[]")))
            if isinstance(value, str)
            else value
        )
        return tuple(coerce(get_args(kind)[0], item) for item in items)
    for reading in _readings(value):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(reading, kind)
    raise ValueError(f"{value!r} is not {describe(kind)}")


def _refuse_thousands(kind: Any, text: Any) -> None:
    """Refuse a separator of thousands that could also be a decimal point, or part a list."""
    if not isinstance(text, str) or int not in (kind, *get_args(kind)):
        return
    if get_origin(kind) is tuple:
        if found := _THOUSANDS_BY_COMMAS.search(text):
            first, second = found[0].split(",")
            raise AmbiguousError(
                f"{found[0]} may be one number or two. "
                f"Write {first}{second}, or '{first}, {int(second)}' with a space"
            )
    elif _THOUSANDS_BY_DOTS.fullmatch(text := text.strip()) and text.count(".") == 1:
        raise AmbiguousError(
            f"it may mean {text.replace('.', '')} or {float(text):g}. Write one of those"
        )


def refuse_doubtful_arguments(text: str) -> None:
    """Refuse each value of `a=1,b=off` that would become text, but may not be meant as text."""
    for name, _, typed in (part.partition("=") for part in split_at_commas(text)):
        if _read_literal(typed := typed.strip()) is not typed:
            continue
        if typed.lower() in _DOUBTFUL_WORDS:
            other = _DOUBTFUL_WORDS[typed.lower()]
            raise AmbiguousError(
                f"{name}={typed} may mean {other} or text. "
                f"Write {name}={other}, or {name}='{typed}'"
            )
        if re.fullmatch(r"\[.*\]|\(.*\)|\{.*\}", typed):
            raise AmbiguousError(
                f"{name} may be text, or a collection that is not written as in Python. Put quotes "
                "around the whole value, or around each text within it"
            )


def positive(name: str, kind: type, value: Any) -> Any:
    """A number that is no setting."""
    try:
        if 0 < (number := coerce(kind, value)) <= 1e15:
            return number
    except AmbiguousError as readings:
        raise ConfigError(f"{name} is {value!r:.60}, but {readings}.") from None
    except ValueError:
        pass
    raise ConfigError(
        f"{name} is {value!r:.60}; it must be {describe(kind)} above 0 and up to 1e15."
    )


def _readings(value: Any) -> Iterator[Any]:
    """What a person may have meant: a switch, a number such as 10M, text or a choice."""
    if value is None or isinstance(value, bool):
        yield value
    elif isinstance(value, numbers.Real) and -1e308 < value < 1e308:  # pyright: ignore
        yield from [int(value)] * (value == int(value)) + [float(value)]  # pyright: ignore
    elif isinstance(value, str | os.PathLike):
        text = os.fspath(value).strip()
        if text.lower() in _WORDS:
            yield _WORDS[text.lower()]
        if match := _NUMBER.fullmatch(text.lower().replace("_", "")):
            number = Decimal(match[1]) * _MULTIPLES[match[2]]
            yield from _readings(int(number) if number == int(number) else float(number))
        yield from (text, text.lower().replace("_", "-"))


def describe(kind: Any) -> str:
    """Say in words which values a type takes."""
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return " or ".join(describe(option) for option in options if option is not type(None))
    if origin is Literal:
        return " or ".join(options)
    if origin is tuple:
        return f"a list, each item {describe(options[0])}"
    if origin is dict:
        return "a table of plain values, or NAME=VALUE,NAME=VALUE"
    return {
        bool: "true or false",
        int: "a whole number (such as 64, 1e6 or 10M)",
        float: "a number (such as 0.99 or 3e-4)",
    }.get(kind, "text")


def keywords(text: str) -> dict[str, Any]:
    """Read `a=1,b=fast,c=[1,2]`. A value that is no Python literal is text."""
    table = {}
    for part in filter(None, split_at_commas(text)):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not name.isidentifier():
            raise ValueError(f"{part!r} is not NAME=VALUE")
        table[name] = _read_literal(value)
    return table


class _Switches(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        word = node.id.lower()
        return ast.Constant(word == "true") if word in ("true", "false") else node


def _read_literal(text: str) -> Any:
    """Python's reading of it, with true and false in any case, or else the text itself."""
    try:
        return ast.literal_eval(_Switches().visit(ast.parse(text, mode="eval")))
    except (ValueError, SyntaxError, TypeError):
        return text


def _table(value: Any) -> dict[str, Any]:
    try:
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                value = json.loads(value)
            except ValueError:
                value = ast.literal_eval(value.strip())
        if isinstance(value, str):
            refuse_doubtful_arguments(value)
        table = keywords(value) if isinstance(value, str) else value
        if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
            raise ValueError(f"{value!r} is not a table")
        text = _literal(table)
        return json.loads(json.dumps(dict(table))) if _NAN in text else ast.literal_eval(text)
    except (TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def plain_text(value: Any) -> str:
    """Text that `ast.literal_eval` turns back into the value. Raises TypeError if there is none."""
    if _NAN in (text := _literal(value)):
        raise TypeError("nan is not a plain value")
    return text


def storable_table(table: dict[str, Any]) -> dict[str, Any] | str:
    """The table if every format keeps its types, and else text that `coerce` reads back."""
    if _fits_every_format(table):
        return table
    with contextlib.suppress(TypeError):
        if _literal(json.loads(text := json.dumps(table))) == _literal(table):
            return text
    return _literal(table)


def _fits_every_format(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _fits_every_format(x) for key, x in value.items())
    if isinstance(value, list):
        return all(map(_fits_every_format, value))
    return isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)


def _literal(value: Any) -> str:
    """Like repr, but of the plain type behind a subclass, and with a literal for infinity."""
    if isinstance(value, Mapping):
        return "{" + "".join(f"{_literal(k)}: {_literal(x)}, " for k, x in value.items()) + "}"
    if isinstance(value, list | tuple | set):
        items = "".join(f"{_literal(item)}, " for item in value)
        if isinstance(value, set):
            return f"{{{items}}}" if items else "set()"
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if value is None or isinstance(value, bool | bytes):
        return repr(value)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, numbers.Integral):
        return repr(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)).replace("inf", "1e999").replace("nan", _NAN)
    raise TypeError(f"{value!r} is not a plain value")


def split_at_commas(text: str) -> list[str]:
    """Split at the commas that stand outside brackets and quotes."""
    parts, depth, quote, escaped = [""], 0, "", False
    for char in text:
        if quote:
            quote = "" if char == quote and not escaped else quote
            escaped = char == "\\" and not escaped
        elif char in "'\"":
            quote = char
        else:
            depth += (char in "([{") - (char in ")]}")
        if char == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += char
    return [part.strip() for part in parts]
