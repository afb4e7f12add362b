"""The learning rate's course. The rate is a tensor changed in place, which a CUDA graph can see."""

import torch
from torch import Tensor

from ...config.resolved import Settings

_KL_LOW, _KL_HIGH, _RATE_STEP, _RATE_RANGE = 0.0075, 0.03, 1.5, (1 / 50, 6.0)
_FADED = 0.05  # of the first rate
ENTROPY_ENDS = 0.8  # of the budget


def follow_budget(rate: Tensor, settings: Settings, fraction_done: float) -> None:
    """Call before each update."""
    if settings.schedule != "kl":
        rate.fill_(settings.learning_rate * _share_left(settings, fraction_done))


def entropy_weight(settings: Settings, fraction_done: float) -> float:
    """Annealed, it ends before the rate does, which leaves time for the policy to grow sharp."""
    share = _share_left(settings, fraction_done / ENTROPY_ENDS) if settings.anneal_entropy else 1.0
    return settings.entropy_weight * share


def is_fading_out(settings: Settings, fraction_done: float) -> bool:
    """Whether the rate is too low to make up for a drift of the observations' statistics."""
    return _share_left(settings, fraction_done) < _FADED


def follow_kl(rate: Tensor, settings: Settings, kl: Tensor) -> None:
    """Call after each update."""
    if settings.schedule == "kl":
        factor = torch.where(
            kl > _KL_HIGH, 1 / _RATE_STEP, torch.where(kl < _KL_LOW, _RATE_STEP, 1)
        )
        low, high = (bound * settings.learning_rate for bound in _RATE_RANGE)
        rate.mul_(factor).clamp_(low, high)


def _share_left(settings: Settings, fraction_done: float) -> float:
    return max(0.0, 1 - fraction_done) if settings.schedule == "linear" else 1.0
