"""Numbers as people read them."""

import shlex
from collections.abc import Mapping
from typing import Any

from ...config.fields import SETTINGS


def amount(value: float | None) -> str:
    """A count in few characters."""
    if value is None:
        return "-"
    for size, suffix in (1e9, "B"), (1e6, "M"):
        if value >= size:
            return f"{value / size:.2f}{suffix}"
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def score(value: float | None) -> str:
    """A return in the user's units, however large or small."""
    if value is None:
        return "(no episode has ended)"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def size(count: float) -> str:
    for scale, unit in (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"):
        if count >= 0.9995 * scale:  # What rounds to 1,000 takes the next unit.
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def setting(value: object) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(setting, value))
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def as_flags(settings: Mapping[str, object]) -> str:
    """Settings as they are typed in a shell."""
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if SETTINGS[name].type is bool:
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", setting(value)]
    return shlex.join(words)


def speed(figures: Mapping[str, Any]) -> str:
    """Before the first update there is none."""
    return f"{amount(figures['steps_per_second'] or None)} steps/s"
