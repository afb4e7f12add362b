"""What passes between a sweep and the processes of its runs."""

from dataclasses import dataclass
from typing import Any

SAVE_SECONDS = 20.0
"""How long a run that is stopped has in which to save."""


@dataclass(frozen=True)
class Orders:
    settings: dict[str, Any]
    cores: list[int]
    allow: frozenset[str]


@dataclass(frozen=True)
class Reading:
    fraction_done: float
    score: float


@dataclass(frozen=True)
class Finished:
    score: float | None
    problem: str = ""
