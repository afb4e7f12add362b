"""The learner. `Algorithm` is the base of a user's own algorithm, and `PPO` is pronk's default."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .algorithms.base import Algorithm
    from .algorithms.ppo import PPO

__all__ = ["PPO", "Algorithm"]


def __getattr__(name: str) -> Any:
    """Import them on first use, because commands that only read logs should not import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .algorithms import ppo

    return getattr(ppo, name)
