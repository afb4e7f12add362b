"""The learner. `Algorithm` and `OffPolicy` are the bases of `PPO`, `SAC` and a user's own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .algorithms.base import Algorithm
    from .algorithms.off_policy import OffPolicy
    from .algorithms.ppo import PPO
    from .algorithms.sac import SAC

__all__ = ["PPO", "SAC", "Algorithm", "OffPolicy"]


def __getattr__(name: str) -> Any:
    """Import them on first use, because commands that only read logs should not import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .algorithms import ppo, sac

    return getattr(ppo if name in ("PPO", "Algorithm") else sac, name)
