"""How far a run has come, which is all that a schedule may depend on."""

from collections.abc import Sequence
from typing import NamedTuple


class Budget(NamedTuple):
    steps: int = 0
    done: float = 0.0
    """The share of the steps or the seconds that is spent."""
    setbacks: Sequence[float] = ()
    """Each task's `Setback.depth`."""
