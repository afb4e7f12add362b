"""The policy losses. Three policies take part: mu acted, p took the batch, pi is being trained."""

import math

import torch
from torch import Tensor

PPO_WEIGHT_CAP = 4.0
A2C_WEIGHT_CAP = 1.0
UNTETHERED_LAG = 2
_SLACK_KL, _MOST_STRENGTH = 0.03, 2.0


def importance_weights(log_ratios: Tensor, cap: float) -> Tensor:
    """min(cap, p / mu), from log(p / mu)."""
    return log_ratios.clamp(max=math.log(cap)).exp()


def ppo_losses(ratios: Tensor, weighted_advantages: Tensor, clip: float) -> Tensor:
    """Each step's loss [N]. `ratios` are pi / p, so lag does not use up the clip range."""
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratios * weighted_advantages, clipped * weighted_advantages)


def a2c_losses(log_probs: Tensor, weighted_advantages: Tensor) -> Tensor:
    return -log_probs * weighted_advantages


def divergences(log_ratios: Tensor) -> Tensor:
    """From log(new / old) at actions drawn from old: terms >= 0 whose mean is KL(old, new)."""
    return log_ratios.clamp(max=20).expm1() - log_ratios


def tether_strength(lag_kl: Tensor) -> Tensor:
    """0 while p is near mu, and growing with their divergence."""
    return (0.5 * (lag_kl / _SLACK_KL - 1)).clamp(0, _MOST_STRENGTH)


def tether_losses(log_ratios: Tensor, strengths: Tensor) -> Tensor:
    """Pulls pi towards mu, from log(pi / mu). Without it, a policy that sees the effect of a move
    only many batches later keeps following the same errors of the values, and collapses."""
    return strengths * divergences(log_ratios.clamp(max=3))


def moments(x: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of x where `live` is 1 and not 0."""
    count = live.sum().clamp(min=1)
    mean = (x * live).sum() / count
    return mean, ((x - mean).square() * live).sum() / count
