"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347) on V-trace's estimates.

Three policies take part: mu acted, p is the learner's when it takes the batch, and pi is being
trained. The objective clips pi / p and is weighted by p / mu, so lag does not use up the clip
range (the decoupled objective of Hilton et al. 2021, arXiv 2110.00641).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.passes import Minibatch
from ..data.unrolls import Unrolls
from .base import Algorithm
from .vtrace import divergences, importance_weights

_WEIGHT_CAP = 4.0
_HARMLESS_LAG_KL, _MOST_LAG_PENALTY = 0.03, 2.0


class Targets(NamedTuple):
    """What the loss needs for each step."""

    log_p: Tensor
    lag_log_ratios: Tensor
    """log(p / mu)"""
    advantages: Tensor
    """Standardised, weighted by p / mu, and 0 where the step is not live."""
    values: Tensor
    live: Tensor
    lag_penalty_weights: Tensor


class PPO(Algorithm):
    """pronk's default algorithm. A subclass may change `update`'s rewards, or add to `loss`."""

    def update(self, unrolls: Unrolls) -> None:
        table = torch.stack(self.targets(unrolls), 1)  # One lookup then serves a whole minibatch.
        for minibatch in self.minibatches(unrolls):
            targets = Targets(*table.index_select(0, minibatch.steps).unbind(1))
            loss, statistics = self.loss(minibatch, targets)
            self.descend(self.with_extra_loss(loss, minibatch, targets.advantages), **statistics)

    def targets(self, unrolls: Unrolls) -> Targets:
        prediction, live = self.predict(unrolls), unrolls.live
        advantages, values, log_ratios, lag_kl = self.estimate(unrolls, prediction)
        advantages = self.standardised(unrolls, advantages)
        advantages = advantages * importance_weights(log_ratios, _WEIGHT_CAP) * live
        penalty = (0.5 * (lag_kl / _HARMLESS_LAG_KL - 1)).clamp(0, _MOST_LAG_PENALTY) * live
        columns = prediction.log_probs, log_ratios, advantages, values, live, penalty
        return Targets(*(column.flatten() for column in columns))

    def loss(self, minibatch: Minibatch, targets: Targets) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss (Schulman et al. 2017, eq. 9), and the statistics to log."""
        settings, live = self.settings, targets.live
        log_ratios = (minibatch.log_probs - targets.log_p).clamp(max=20)
        policy_loss = clipped_loss(log_ratios, targets.advantages, settings.clip)
        value_loss = ((minibatch.normalised_values - targets.values).square() * live).mean()
        entropy = (minibatch.entropies * live).mean()
        loss = torch.add(policy_loss, value_loss, alpha=settings.value_weight)
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:
            loss = loss - self.entropy_weight * entropy
        if settings.lag_penalty:
            # This pulls pi towards mu. A policy that sees the effect of an update only many batches
            # later otherwise keeps following the same errors of the values, and collapses.
            from_mu = (log_ratios + targets.lag_log_ratios).clamp(max=3)
            loss = loss + (targets.lag_penalty_weights * divergences(from_mu)).mean()
        weights = importance_weights(targets.lag_log_ratios, _WEIGHT_CAP)
        kl = (weights * divergences(log_ratios.detach())).mean()
        return loss, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy, kl=kl)


def clipped_loss(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Minus the clipped surrogate objective (Schulman et al. 2017, eq. 7). Both tensors are [N]."""
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return (-torch.minimum(ratios * advantages, clipped * advantages)).mean()
