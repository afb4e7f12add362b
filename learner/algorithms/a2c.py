"""Advantage actor-critic with V-trace, as in IMPALA (Espeholt et al. 2018, arXiv 1802.01561)."""

import torch
from torch import Tensor

from ..data.passes import Minibatch
from ..data.unrolls import Unrolls
from .base import Algorithm
from .maths.losses import squared_error
from .maths.vtrace import importance_weights
from .needs import A2cNeeds


class A2C(Algorithm):
    """It takes one step for each batch, so the pass for the targets serves the loss too."""

    needs = A2cNeeds()

    def update(self, unrolls: Unrolls) -> None:
        prediction = self.passes.predict(unrolls)
        advantages, targets, log_ratios, _ = self.estimate(unrolls, prediction)
        advantages = advantages / self.model.value_head.scale(unrolls.tasks())[1]
        steps = self.passes.whole(unrolls, prediction)
        loss, statistics = self._loss(steps, advantages, log_ratios, targets)
        self.descend(loss, **statistics, kl=0 * loss)

    def _loss(
        self,
        steps: Minibatch,
        advantages: Tensor,
        log_ratios: Tensor,
        targets: Tensor,
        value_factor: float = 1.0,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss over all `steps` of a batch, and its terms. The other tensors are [B, T]."""
        live = steps.unrolls.live.flatten()
        advantages = (advantages * importance_weights(log_ratios, 1.0)).flatten() * live
        policy_loss = (-steps.log_probs * advantages).mean()
        value_loss = value_factor * squared_error(steps.normalised_values, targets.flatten(), live)
        entropy = (steps.entropies * live).mean()
        loss = torch.add(policy_loss, value_loss, alpha=self.settings.value_weight)
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:
            loss = loss - self.entropy_weight * entropy
        statistics = dict(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        return self.with_extra_loss(loss, steps, advantages), statistics
