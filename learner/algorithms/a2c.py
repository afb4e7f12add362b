"""Advantage actor-critic with V-trace, as in IMPALA (Espeholt et al. 2018, arXiv 1802.01561)."""

import torch
from torch import Tensor

from ..data.unrolls import Unrolls
from .base import Algorithm
from .vtrace import importance_weights


class A2C(Algorithm):
    """It takes one step for each batch, so the pass for the targets serves the loss too."""

    def update(self, unrolls: Unrolls) -> None:
        prediction, live = self.passes.predict(unrolls), unrolls.live
        advantages, targets, log_ratios, _ = self.estimate(unrolls, prediction)
        advantages = advantages / self.model.value_head.scale(unrolls.tasks())[1]
        advantages = (advantages * importance_weights(log_ratios, 1.0) * live).flatten()

        steps, live = self.passes.whole(unrolls, prediction), live.flatten()
        policy_loss = (-steps.log_probs * advantages).mean()
        value_loss = ((steps.normalised_values - targets.flatten()).square() * live).mean()
        entropy = (steps.entropies * live).mean()
        loss = torch.add(policy_loss, value_loss, alpha=self.settings.value_weight)
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:
            loss = loss - self.entropy_weight * entropy
        loss = self.with_extra_loss(loss, steps, advantages)
        self.descend(
            loss, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy, kl=0 * entropy
        )
