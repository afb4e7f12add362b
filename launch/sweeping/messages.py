"""What passes between a sweep, or a run of several seeds, and the processes that train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

SAVE_SECONDS = 20.0
"""How long a run that is stopped has in which to save."""


@dataclass(frozen=True)
class Orders:
    settings: dict[str, Any]
    cores: list[int]
    allow: frozenset[str]
    rescore: bool = False
    """Whether to score the finished run on fresh episodes, instead of training it."""


@dataclass(frozen=True)
class SeedOrders:
    settings: dict[str, Any]
    """All of them for a new run, and the changes for one that is resumed."""
    cores: list[int]
    allow: frozenset[str]
    resumed: Path | None = None
    replay_calls: bool | None = None


@dataclass(frozen=True)
class TaskScore:
    value: float
    size: float
    """The root mean square of the task's training returns, or 0 if that is not known yet."""


Score = float | dict[str, TaskScore]


@dataclass(frozen=True)
class Reading:
    fraction_done: float
    score: Score


@dataclass(frozen=True)
class Finished:
    score: Score | None
    problem: str = ""
    gpu_failed: bool = False
    """Whether the fault is the GPU's, and not that of the trial's settings."""
    excess: float = 0.0
    """How far its costs ended over their limits."""
