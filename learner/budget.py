"""How far a run has come, which is all that a schedule may depend on."""

from collections.abc import Sequence
from typing import NamedTuple


class Budget(NamedTuple):
    done: float = 0.0
    """The share of the steps or the seconds that is spent."""
    explored: float = 0.0
    """The share by which exploring is scheduled. It is `done`, unless that has gone back for a
    policy that still works: in a run that is extended, or that starts from a trained policy."""
    episode_steps: float = 0.0
    cost_aims: Sequence[float] = ()
    """With limits: the mean length of the latest episodes, and what each cost should come to."""
    hurried: bool = False
    """Whether the learner is the run's limit, since this batch was there without a wait."""
