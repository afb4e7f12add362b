"""The learning rate's course. The rate is a tensor changed in place, which a CUDA graph can see."""

import math

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.distribution import Gaussian
from ...policy.model import Model

_KL_LOW, _KL_HIGH, _RATE_STEP, _RATE_RANGE = 0.0075, 0.03, 1.5, (1 / 50, 6.0)
_ENTROPY_ENDS = 0.8  # of the budget
_FLOOR_GAIN, _MOST_FLOOR_WEIGHT = 0.02, 0.05
_LAST_STD = 0.05  # times initial_std


def follow_budget(rate: Tensor, settings: Settings, fraction_done: float) -> None:
    """Call before each update."""
    if settings.schedule != "kl":
        rate.fill_(settings.learning_rate * _share_left(settings, fraction_done))


def entropy_weight(settings: Settings, fraction_done: float) -> float:
    """Annealed, it ends before the rate does, which leaves time for the policy to grow sharp."""
    share = _share_left(settings, fraction_done / _ENTROPY_ENDS) if settings.anneal_entropy else 1.0
    return settings.entropy_weight * share


def follow_band(model: Model, settings: Settings, fraction_done: float) -> None:
    """Call after each update. Left alone, a Gaussian's spread collapses early on some tasks, which
    ends exploration, and on others is still wide at the end, which costs return."""
    if (
        settings.anneal_std
        and settings.schedule == "linear"
        and isinstance(model.distribution, Gaussian)
    ):
        top = _share_left(settings, fraction_done) ** 2
        low, high = top / 2, top + _LAST_STD
        bounds = (math.log(settings.initial_std * max(share, 1e-3)) for share in (low, high))
        model.distribution.log_std.data.clamp_(*bounds)


class EntropyFloor(nn.Module):
    """An entropy weight that grows only while the choices' entropy is under a falling floor.

    A fixed bonus would keep the policy uniform until a first reward, and uniform play seldom finds
    one. Without any, the policy may settle on the values' noise before it has found one.
    The weight stays small, so that it holds out against noise but not against a clear advantage.
    """

    weight: Tensor
    first_entropy: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._share, self._first_rate = settings.entropy_floor, settings.learning_rate
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("first_entropy", torch.zeros(()))

    def follow(self, entropy: Tensor, rate: Tensor) -> None:
        """Call after each update. The linear schedule's `rate` tells how much budget is spent."""
        entropy = entropy.nan_to_num(0, 0, 0)
        self.first_entropy.copy_(torch.where(self.first_entropy > 0, self.first_entropy, entropy))
        left = (1 - (1 - rate / self._first_rate) / _ENTROPY_ENDS).clamp(0, 1)
        shortfall = self._share * left - entropy / (self.first_entropy + 1e-8)
        self.weight.add_(shortfall, alpha=_FLOOR_GAIN).clamp_(0, _MOST_FLOOR_WEIGHT)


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
