"""Lengths of time as people type them."""

import datetime
import re
from decimal import Decimal
from typing import Any

from ..system.errors import ConfigError

_UNITS = {
    "ms": Decimal("0.001"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_AMOUNT = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?"
_PART = re.compile(rf"({_AMOUNT})\s*([A-Za-z]+)\s*")


def in_seconds(name: str, value: Any) -> Any:
    """The seconds in a duration such as 1h30m. A plain number, or none, is returned as it is."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    text = value.strip().replace("_", "")
    if text.lower() in ("", "none") or re.fullmatch(f"[+-]?{_AMOUNT}", text):
        return value
    parts = _PART.findall(text)
    # A capital M means a million in every count, so it is not guessed to mean minutes.
    counted = any(unit in ("k", "K", "M", "b", "B") for _, unit in parts)
    if counted or _PART.sub("", text) or any(unit.lower() not in _UNITS for _, unit in parts):
        why = "k, M and b are for counts, not for times" if counted else "that is not a duration"
        raise ConfigError(
            f"{name} is {value!r:.60}, but {why}. "
            "Write a number of seconds, or use units as in 90s, 30m, 2h, 1h30m or 1d."
        )
    return float(sum(Decimal(amount) * _UNITS[unit.lower()] for amount, unit in parts))
