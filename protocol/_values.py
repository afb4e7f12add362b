"""Turn what people type, in a flag, a file or Python, into a value of a setting's type."""

import ast
import difflib
import json
import math
import numbers
import os
import re
import types
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, Union, get_args, get_origin

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*([kmb]?)", re.ASCII)
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that looks most like `word`."""
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def coerce(kind: Any, value: Any) -> Any:
    """Return `value` as a `kind`, or raise ValueError."""
    origin, options = get_origin(kind), get_args(kind)
    word = value.strip().lower() if isinstance(value, str) else None
    if origin in (Union, types.UnionType):
        if type(None) in options and (value is None or word in ("none", "")):
            return None
        for option in options:
            try:
                return coerce(option, value)
            except ValueError:
                continue
    elif origin is Literal:
        if word is not None and word.replace("_", "-") in options:
            return word.replace("_", "-")
    elif origin is tuple:
        if isinstance(value, str):
            value = [part for part in _split(value.strip().strip("[]")) if part]
        if isinstance(value, list | tuple):
            return tuple(coerce(options[0], item) for item in value)
    elif origin is dict:
        return _table(value)
    elif kind is bool:
        if isinstance(value, bool) or word in _TRUTHS:
            return value if word is None else _TRUTHS[word]
    elif kind in (int, float):
        number = _number(value)
        if kind is float or number == int(number):
            return kind(number)
    elif kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value).strip()
    raise ValueError(f"{value!r} is not {describe(kind)}")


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
    for part in filter(None, _split(text)):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not name.isidentifier():
            raise ValueError(f"{part!r} is not NAME=VALUE")
        try:
            table[name] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError):
            table[name] = value
    return table


def _number(value: Any) -> Decimal:
    if isinstance(value, str):
        if match := _NUMBER.fullmatch(value.strip().lower().replace("_", "")):
            number = Decimal(match[1]) * _MULTIPLES[match[2]]
            if math.isfinite(number):
                return number
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return Decimal(int(value) if isinstance(value, numbers.Integral) else float(value))
    raise ValueError(f"{value!r} is not a number")


def _table(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("{") else keywords(value)
    if not isinstance(value, Mapping):
        raise ValueError(f"{value!r} is not a table")
    try:  # It has to survive a settings file and the wire.
        return json.loads(json.dumps(dict(value)))
    except TypeError as error:
        raise ValueError(str(error)) from None


def _split(text: str) -> list[str]:
    """Split at the commas that stand outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for char in text:
        if quote:
            quote = "" if char == quote else quote
        elif char in "'\"":
            quote = char
        else:
            depth += (char in "([{") - (char in ")]}")
        if char == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += char
    return [part.strip() for part in parts]
