"""A text as one leaf: its bytes in UTF-8, and then zeros."""

import re
from typing import Any

import numpy as np

from ...system.errors import ConfigError
from .space import Space

_WORDS = re.compile(rb"(?=.*[a-z]{2} [a-z])(?=.*[a-z]{3})[ -~]{8,}\0{4,}")


def as_bytes(leaf: Space, value: Any, path: str) -> np.ndarray:
    """[size] from a text, or [N, size] from N of them."""
    if not isinstance(value, str):
        if not (isinstance(value, list | tuple | np.ndarray) and np.size(value)):
            raise ConfigError(f"The {path} is {value!r:.60}, but its space is Text. Return a str.")
        return np.stack([as_bytes(leaf, x, path) for x in value])
    if len(data := value.encode(errors="replace")) > leaf.size:
        raise ConfigError(
            f"The {path} takes {len(data)} bytes, but its space has room for {leaf.size}. "
            "Declare it as a Text with a larger max_length."
        )
    return np.frombuffer(data.ljust(leaf.size, b"\0"), np.uint8)


def as_text(row: np.ndarray) -> str:
    return row.tobytes().rstrip(b"\0").decode(errors="replace")


def holds_words(leaf: Space, value: Any) -> bool:
    """Whether a Box is a row of bytes that spell words, as EnvPool's missions are."""
    if len(leaf.shape) != 1 or not leaf.dtype == np.asarray(value).dtype == "uint8":
        return False
    return all(_WORDS.fullmatch(row.tobytes()) for row in np.reshape(value, (-1, leaf.size)))
