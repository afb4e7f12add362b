"""The terms of the losses. Every tensor is [N], and `live` is 0 for a step that does not count."""

import torch
from torch import Tensor


def clipped_loss(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Minus the clipped surrogate objective (Schulman et al. 2017, eq. 7)."""
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return (-torch.minimum(ratios * advantages, clipped * advantages)).mean()


def squared_error(values: Tensor, targets: Tensor, live: Tensor) -> Tensor:
    return ((values - targets).square() * live).mean()
