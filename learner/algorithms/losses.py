"""The losses. Three policies take part: mu acted, p took the batch, and pi is being trained."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...protocol.config.resolved import Settings
from .targets import PPO_WEIGHT_CAP, Targets, divergences, importance_weights

Weight = Tensor | float
"""A tensor where a CUDA graph must see it change."""


class Outputs(NamedTuple):
    """What pi gives for each of N steps."""

    log_probs: Tensor
    entropies: Tensor
    values: Tensor
    """In normalised units."""
    features: Tensor | None = None
    distribution: Tensor | None = None
    """The policy head's input and output, which only a user's own loss reads."""


class Loss(NamedTuple):
    total: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    kl: Tensor
    """From p to pi."""
    extra_loss: Tensor | None = None


def ppo_loss(
    targets: Targets, outputs: Outputs, settings: Settings, entropy_weight: Weight
) -> Loss:
    """It clips pi / p and not pi / mu, so lag does not use up the clip range."""
    log_ratios = (outputs.log_probs - targets.log_p).clamp(max=20)
    ratios, advantages = log_ratios.exp(), targets.weighted_advantages
    clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
    policy_loss = (-torch.minimum(ratios * advantages, clipped * advantages)).mean()
    loss = _with_value_and_entropy(
        policy_loss, log_ratios, targets, outputs, settings, entropy_weight
    )
    if settings.lag_penalty:
        return loss._replace(total=loss.total + lag_penalty(log_ratios, targets))
    return loss


def a2c_loss(
    targets: Targets, outputs: Outputs, settings: Settings, entropy_weight: Weight
) -> Loss:
    policy_loss = (-outputs.log_probs * targets.weighted_advantages).mean()
    log_ratios = outputs.log_probs.detach() - targets.log_p
    return _with_value_and_entropy(
        policy_loss, log_ratios, targets, outputs, settings, entropy_weight
    )


def lag_penalty(log_ratios: Tensor, targets: Targets) -> Tensor:
    """Pulls pi towards mu, from log(pi / p). Without it, a policy that sees the effect of a move
    only many batches later keeps following the same errors of the values, and collapses."""
    from_mu = (log_ratios + targets.lag_log_ratios).clamp(max=3)
    return (targets.lag_penalty_weights * divergences(from_mu)).mean()


def _with_value_and_entropy(
    policy_loss: Tensor,
    log_ratios: Tensor,
    targets: Targets,
    outputs: Outputs,
    settings: Settings,
    entropy_weight: Weight,
) -> Loss:
    value_loss = ((outputs.values - targets.normalised_values).square() * targets.live).mean()
    entropy = (outputs.entropies * targets.live).mean()
    total = torch.add(policy_loss, value_loss, alpha=settings.value_weight)
    if isinstance(entropy_weight, Tensor) or entropy_weight:
        total = total - entropy_weight * entropy
    weights = importance_weights(targets.lag_log_ratios, PPO_WEIGHT_CAP)
    kl = (weights * divergences(log_ratios.detach())).mean()
    return Loss(total, policy_loss, value_loss, entropy, kl)
