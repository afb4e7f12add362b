"""The terms of the losses, with the derivatives by which PPO descends them.

Every tensor is [N], and `live` is 0 for a step that does not count. Autograd would take longer over
these few operations than over all the layers of a small network.
"""

import torch
from torch import Tensor


def clipped_loss(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Minus the clipped surrogate objective (Schulman et al. 2017, eq. 7)."""
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratios * advantages, clipped * advantages).mean()


def clipped_slopes(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The derivative of `clipped_loss` by each log-ratio. It is 0 where the clip holds."""
    ratios = log_ratios.exp()
    gains = ratios * advantages
    held = gains > ratios.clamp_(1 - clip, 1 + clip).mul_(advantages)
    return gains.masked_fill_(held, 0).mul_(-1 / len(gains))


def squared_error(values: Tensor, targets: Tensor, live: Tensor) -> Tensor:
    return ((values - targets).square() * live).mean()
