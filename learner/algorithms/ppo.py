"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347) on V-trace's estimates.

Three policies take part: mu acted, p is the learner's when it takes the batch, and pi is being
trained. The objective clips pi / p and is weighted by p / mu, so lag does not use up the clip
range (the decoupled objective of Hilton et al. 2021, arXiv 2110.00641).
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.model import Model
from ..budget import Budget
from ..data.batch import Batch
from ..data.passes import Minibatch
from ..data.unrolls import Unrolls
from ..device import towers
from ..device.graph import Graphs
from ..device.towers import Scores
from .base import Algorithm
from .extras.brake import Brake
from .extras.horizon import Horizon
from .extras.novelty import Novelty
from .extras.two_traces import blended
from .maths.losses import clipped_loss, clipped_slopes, squared_error
from .maths.vtrace import Trace, divergences, importance_weights
from .needs import PpoNeeds, may_fit_horizon

_WEIGHT_CAP = 4.0
_FURTHEST_PULLED = 3.0  # A log-ratio beyond this would give the lag's penalty a huge slope.
_HARMLESS_LAG_KL, _MOST_LAG_PENALTY = 0.03, 2.0


Loss = tuple[Tensor, dict[str, Tensor]]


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
        self.towers = None
        if towers.suits(settings, model) and self.optimiser:  # That lays out the gradients first.
            self.towers = towers.Towers(settings, model)
            self.compiling.settled = True  # The towers gain too little to repay a pause.
        self.brake = (
            Brake(settings.max_kl) if settings.max_kl and settings.schedule != "kl" else None
        )
        self._novelty = Novelty(settings, model) if settings.novelty_weight else None
        fits = settings.fit_horizon and may_fit_horizon(settings, model.spaces)
        self._horizon = Horizon(settings, model) if fits else None

    def saved_state(self) -> dict[str, Tensor]:
        return super().saved_state() | (self._novelty.state if self._novelty else {})

    def follow_schedules(self, budget: Budget, overrides: Mapping[str, float]) -> None:
        super().follow_schedules(budget, overrides)
        if self.brake is not None and "learning_rate" not in overrides:
            self.optimiser.learning_rate.mul_(self.brake.share)

    def learn(
        self, batch: Batch, budget: Budget, generator: torch.Generator, graph: Graphs | None
    ) -> dict[str, Tensor]:
        found = super().learn(batch, budget, generator, graph)
        if self.brake is not None and "kl" in found:
            self.brake.follow(found["kl"])
        return found

    def explore_again(self, batch: Batch, budget: Budget) -> None:
        super().explore_again(batch, budget)
        if self._novelty:
            self._novelty.restart()

    def prepare(self, batch: Batch, budget: Budget, generator: torch.Generator) -> Unrolls:
        unrolls = super().prepare(batch, budget, generator)
        if self._horizon:
            self._horizon.follow(batch)
        if budget.hurried:
            orders = unrolls.orders[: self.settings.hurried_epochs]
            unrolls = dataclasses.replace(unrolls, orders=orders)
        return self._novelty.added_to(unrolls, budget) if self._novelty else unrolls

    def update(self, unrolls: Unrolls) -> None:
        """Make `epochs` passes over `unrolls`, with a step on `loss` for each minibatch."""
        if self.towers:
            # That mode saves a tenth of the time, but compiled code cannot run in it.
            with torch.inference_mode(not self.compiling.on), torch.no_grad():
                return self._update_without_autograd(self.towers, unrolls)
        table = torch.stack(self.targets(unrolls), 1)  # One lookup then serves a whole minibatch.
        if self.compiling.on:
            steps = (
                self.compiling(self._loss_of_steps)(unrolls, x, table)
                for x in self._choices(unrolls, None)
            )
        else:
            steps = (self._whole_loss(x, table) for x in self.minibatches(unrolls))
        for loss, statistics in steps:
            self.descend(loss, **statistics)

    def _loss_of_steps(self, unrolls: Unrolls, chosen: Tensor, table: Tensor) -> Loss:
        return self._whole_loss(self.passes.minibatch(unrolls, chosen), table)

    def _whole_loss(self, minibatch: Minibatch, table: Tensor) -> Loss:
        targets = Targets(*table.index_select(0, minibatch.steps).unbind(1))
        loss, statistics = self.loss(minibatch, targets)
        return self.with_extra_loss(loss, minibatch, targets.advantages), statistics

    def targets(self, unrolls: Unrolls) -> Targets:
        """The targets [B * T] for all steps of `unrolls`, from the present policy and values."""
        if self.settings.novelty_weight:
            self.report(novelty=unrolls.novelty.square().mean().sqrt())
        if self._horizon:
            self.report(gamma=self._horizon.gamma)
        live, prediction = unrolls.live, self.predict(unrolls)
        advantages, values, log_ratios, lag_kl = self.estimate(unrolls, prediction)
        advantages = self.standardised(unrolls, advantages) + unrolls.novelty
        advantages = advantages * importance_weights(log_ratios, _WEIGHT_CAP) * live
        penalty = (0.5 * (lag_kl / _HARMLESS_LAG_KL - 1)).clamp(0, _MOST_LAG_PENALTY) * live
        columns = prediction.log_probs, log_ratios, advantages, values, live, penalty
        return Targets(*(column.flatten() for column in columns))

    def loss(self, minibatch: Minibatch, targets: Targets) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss (Schulman et al. 2017, eq. 9), and the statistics to log. Each is one number.

        `targets` [N] belong to the steps of `minibatch`.
        """
        scores = Scores(minibatch.log_probs, minibatch.normalised_values, minibatch.entropies)
        with torch.no_grad():
            (loss, statistics), slopes = (
                self._measured(scores, targets),
                self._slopes(scores, targets),
            )
        for score, slope in zip(scores, slopes, strict=True):
            if score is not None and slope is not None:  # It adds 0, whose gradient is the slope.
                loss = loss + ((score - score.detach()) * slope).sum()
        return loss, statistics

    def _measured(self, scores: Scores, targets: Targets) -> Loss:
        """The loss's size, and its terms."""
        settings, live = self.settings, targets.live
        log_ratios = (scores.log_probs - targets.log_p).clamp(max=20)
        policy_loss = clipped_loss(log_ratios, targets.advantages, settings.clip)
        value_loss = squared_error(scores.values, targets.values, live)
        assert scores.entropies is not None
        entropy = (scores.entropies * live).mean()
        loss = policy_loss + settings.value_weight * value_loss - self.entropy_weight * entropy
        weights = importance_weights(targets.lag_log_ratios, _WEIGHT_CAP)
        kl = (weights * divergences(log_ratios)).mean()
        return loss, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy, kl=kl)

    def _slopes(self, scores: Scores, targets: Targets) -> Scores:
        """The derivatives of the loss and the lag's penalty. Every update descends by these."""
        settings, live, count = self.settings, targets.live, len(targets.live)
        log_ratios = (scores.log_probs - targets.log_p).clamp_(max=20)
        of_log_probs = clipped_slopes(log_ratios, targets.advantages, settings.clip)
        if settings.lag_penalty:
            # KL(mu, pi) pulls pi towards mu. A policy that sees the effect of an update only many
            # batches later otherwise keeps following the same errors of the values, and collapses.
            from_mu = log_ratios + targets.lag_log_ratios
            pull = from_mu.expm1().masked_fill_(from_mu > _FURTHEST_PULLED, 0)
            of_log_probs.addcmul_(pull, targets.lag_penalty_weights, value=1 / count)
        of_values = (
            (scores.values - targets.values).mul_(live).mul_(2 * settings.value_weight / count)
        )
        bonus, of_entropies = self.entropy_weight, None
        if isinstance(bonus, Tensor) or bonus:
            of_entropies = live * (-bonus / count)
        return Scores(of_log_probs, of_values, of_entropies)

    def _update_without_autograd(self, layers: towers.Towers, unrolls: Unrolls) -> None:
        """The same steps as in `update`. The towers take each step as a column."""
        floats = torch.cat(self.model.floats(unrolls.rows.observations), 1)
        floats = floats.unflatten(0, (len(unrolls.rewards), -1))[:, :-1].flatten(0, 1)
        steps, shuffled, fill_gradients = [], floats, self.compiling(self._fill_gradients)
        parts = floats, *unrolls.flat_actions(), torch.stack(self.targets(unrolls), 1)
        table, sizes = torch.cat(parts, 1), [part.shape[1] for part in parts]
        for order in unrolls.orders:
            steps, shuffled = [], table.index_select(0, order).T
            for columns in shuffled.tensor_split(self.minibatch_count(unrolls), 1):
                scores = fill_gradients(layers, columns.contiguous(), sizes)
                steps.append((*scores, self.optimiser.descend()))
        *scored, norms = zip(*steps, strict=True)
        last_epoch = Scores._make(map(torch.cat, scored))
        statistics = self._measured(last_epoch, Targets(*shuffled[-len(Targets._fields) :]))[1]
        self.report(**statistics, grad_norm=torch.stack(norms).mean())

    def _fill_gradients(self, layers: towers.Towers, columns: Tensor, sizes: list[int]) -> Scores:
        *given, targets = columns.split_with_sizes(sizes)
        scores, backward = layers.forward(*given)
        backward(self._slopes(scores, Targets(*targets.unbind())))
        return scores

    def _discounts(self, unrolls: Unrolls) -> Tensor | float:
        return (
            self._horizon.gamma.expand_as(unrolls.rewards) if self._horizon else unrolls.discounts
        )

    def _traced(self, unrolls: Unrolls, trace: Trace) -> tuple[Tensor, Tensor]:
        if self.settings.two_traces:
            return blended(unrolls, trace, self.settings.gae_lambda)
        return super()._traced(unrolls, trace)
