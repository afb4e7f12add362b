"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347) on V-trace's estimates.

Three policies take part: mu acted, p is the learner's when it takes the batch, and pi is being
trained. The objective clips pi / p and is weighted by p / mu, so lag does not use up the clip
range (the decoupled objective of Hilton et al. 2021, arXiv 2110.00641).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.distribution import Gaussian
from ...policy.model import Model
from ..budget import Budget
from ..data.batch import Batch
from ..data.passes import Minibatch, Prediction
from ..data.unrolls import Unrolls
from ..device.graph import Graphs
from .base import Algorithm
from .extras.entropy_floor import EntropyFloor
from .extras.novelty import Novelty
from .extras.standstill import scheduled_share
from .extras.two_traces import TwoTraces
from .maths.losses import clipped_loss, squared_error
from .maths.vtrace import Trace, divergences, importance_weights
from .needs import PpoNeeds

_WEIGHT_CAP = 4.0
_HARMLESS_LAG_KL, _MOST_LAG_PENALTY = 0.03, 2.0


class Targets(NamedTuple):
    """What `PPO.loss` aims at. Each is [N] for a minibatch, or [B * T] for a whole batch."""

    log_p: Tensor
    """The action's log-probability under p, the learner's policy when it took the batch."""
    lag_log_ratios: Tensor
    """log(p / mu), where mu is the policy that acted."""
    advantages: Tensor
    """Standardised, weighted by p / mu, and 0 where the step is not live."""
    values: Tensor
    """The targets for `Minibatch.normalised_values`."""
    live: Tensor
    """0 for a step that a vector environment spent on a reset, and else 1."""
    lag_penalty_weights: Tensor
    """How strongly `lag_penalty` pulls the policy towards mu."""


class PPO(Algorithm):
    """pronk's default algorithm. A subclass may change `update`'s rewards, or add to `loss`.

    It is proximal policy optimisation on V-trace's estimates, and takes `Algorithm`'s arguments.
    """

    needs = PpoNeeds()

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        applies = settings.schedule == "linear" and not model.spaces.continuous_size
        self.floor = EntropyFloor(settings) if settings.entropy_floor and applies else None
        self._novelty = Novelty(settings, model) if settings.novelty_weight else None
        self._two_traces = None
        if settings.two_traces:
            self._two_traces = TwoTraces(settings.gae_lambda, len(settings.tasks), model.device)

    def saved_state(self) -> dict[str, Tensor]:
        return super().saved_state() | (self._novelty.standstill.state if self._novelty else {})

    def learn(
        self, batch: Batch, budget: Budget, generator: torch.Generator, graph: Graphs | None
    ) -> dict[str, Tensor]:
        found = super().learn(batch, budget, generator, graph)
        if self.floor is not None and "entropy" in found:
            self.floor.follow(found["entropy"], self.optimiser.learning_rate)
        return found

    def prepare(self, batch: Batch, budget: Budget, generator: torch.Generator) -> Unrolls:
        unrolls = super().prepare(batch, budget, generator)
        if self._two_traces:
            self._two_traces.follow(budget.setbacks)
        if self._novelty:
            share = scheduled_share(budget.done, budget.steps)
            unrolls = self._novelty.added_to(unrolls, self.passes.reward_scale.rewarded, share)
        return unrolls

    def update(self, unrolls: Unrolls) -> None:
        """Make `epochs` passes over `unrolls`, with a step on `loss` for each minibatch."""
        for epoch, targets in enumerate(self.targets_by_epoch(unrolls)):
            table = torch.stack(targets, 1)  # One lookup then serves a whole minibatch.
            for minibatch in self.minibatches(unrolls, epoch):
                self._learn_from(minibatch, table)

    def _learn_from(self, minibatch: Minibatch, table: Tensor) -> None:
        targets = Targets(*table.index_select(0, minibatch.steps).unbind(1))
        loss, statistics = self.loss(minibatch, targets)
        distribution, weight = self.model.distribution, self.settings.bounds_weight
        if weight and isinstance(distribution, Gaussian):
            # Far beyond a bound, all samples are clipped alike, and no advantage leads back.
            overshoot = distribution.overshoot(minibatch.outputs[:, distribution.logits :])
            loss = loss + weight * overshoot.square().sum(1).mean()
        self.descend(self.with_extra_loss(loss, minibatch, targets.advantages), **statistics)

    @property
    def whole_entropy_weight(self) -> Tensor | float:
        """`entropy_weight`, plus what `entropy_floor` adds at present."""
        return self.entropy_weight + (0.0 if self.floor is None else self.floor.weight)

    def targets_by_epoch(self, unrolls: Unrolls) -> Iterator[Targets]:
        """The targets [B * T] for each pass over `unrolls`, computed when the loop reaches it.

        With `refresh_targets`, each epoch gains from what the values learned in the one before
        (Andrychowicz et al. 2021, arXiv 2006.05990).
        """
        if self.settings.novelty_weight:
            self.report(novelty=unrolls.novelty.square().mean().sqrt())
        yield (targets := self.targets(unrolls))
        for _ in unrolls.orders[1:]:
            if self.settings.refresh_targets:
                targets = self.targets(unrolls, targets.log_p)
            yield targets

    def targets(self, unrolls: Unrolls, log_p: Tensor | None = None) -> Targets:
        """The targets [B * T] for all steps of `unrolls`, from the present values.

        `log_p` [B * T] is given after the first epoch, when the network no longer holds p.
        """
        live, again = unrolls.live, log_p is not None
        if log_p is None:
            prediction = self.predict(unrolls)
        else:
            prediction = self._revalued(unrolls, log_p.view_as(live))
        advantages, values, log_ratios, lag_kl = self.estimate(unrolls, prediction, again=again)
        advantages = self.standardised(unrolls, advantages, again=again) + unrolls.novelty
        advantages = advantages * importance_weights(log_ratios, _WEIGHT_CAP) * live
        penalty = (0.5 * (lag_kl / _HARMLESS_LAG_KL - 1)).clamp(0, _MOST_LAG_PENALTY) * live
        columns = prediction.log_probs, log_ratios, advantages, values, live, penalty
        return Targets(*(column.flatten() for column in columns))

    def loss(self, minibatch: Minibatch, targets: Targets) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss (Schulman et al. 2017, eq. 9), and the statistics to log. Each is one number.

        `targets` [N] belong to the steps of `minibatch`.
        """
        settings, live = self.settings, targets.live
        log_ratios = (minibatch.log_probs - targets.log_p).clamp(max=20)
        policy_loss = clipped_loss(log_ratios, targets.advantages, settings.clip)
        value_loss = squared_error(minibatch.normalised_values, targets.values, live)
        entropy = (minibatch.entropies * live).mean()
        loss = torch.add(policy_loss, value_loss, alpha=settings.value_weight)
        if isinstance(bonus := self.whole_entropy_weight, Tensor) or bonus:
            loss = loss - bonus * entropy
        if settings.lag_penalty:
            # This pulls pi towards mu. A policy that sees the effect of an update only many batches
            # later otherwise keeps following the same errors of the values, and collapses.
            from_mu = (log_ratios + targets.lag_log_ratios).clamp(max=3)
            loss = loss + (targets.lag_penalty_weights * divergences(from_mu)).mean()
        weights = importance_weights(targets.lag_log_ratios, _WEIGHT_CAP)
        kl = (weights * divergences(log_ratios.detach())).mean()
        return loss, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy, kl=kl)

    def _traced(self, unrolls: Unrolls, trace: Trace) -> tuple[Tensor, Tensor]:
        if self._two_traces:
            return self._two_traces.blended(unrolls, trace)
        return super()._traced(unrolls, trace)

    def _revalued(self, unrolls: Unrolls, log_p: Tensor) -> Prediction:
        """The present values beside `log_p`. Skipping the policy saves half the pass, but must
        not skip a subclass's `predict`."""
        if type(self).predict is Algorithm.predict and self.passes.encoding.critic_stands_alone:
            return self.passes.revalue(unrolls, log_p)
        return self.predict(unrolls)._replace(log_probs=log_p)
