"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905), with critics that classify.

Values are in the unit of `ReturnScale`. They count rewards alone, and the entropy enters only the
policy's loss. docs/sac.md lists the other departures from the paper.
"""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.distribution import HALF_LOG_TAU, ILLEGAL
from ...policy.model import Model
from ...policy.squashed import Squashed
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED
from ...system.errors import ConfigError
from ..budget import Budget
from ..data.batch import Batch
from ..data.transitions import Transitions
from .critics import TwinCritics
from .off_policy import OffPolicy
from .return_scale import ReturnScale
from .sac_needs import SacNeeds

_LEAST_TARGET_RATE, _MOST_TARGET_LAG = 0.01, 512  # The lag is in the environments' steps.
_FIRST_TEMPERATURE, _TEMPERATURES, _TEMPERATURE_RATE = 0.01, (1e-6, 1.0), 3e-3
_ENTROPY_OF_A_NUMBER = math.log(0.1) + HALF_LOG_TAU + 0.5  # a Gaussian's with a spread of 0.1
_SHARE_OF_MOST_ENTROPY = 0.4
_STEPS_HELD, _TAUGHT_TEMPERATURE = 2000, 1e-3
Part = TypeVar("Part", bound=nn.Module)


class PolicyLoss(NamedTuple):
    """Each field has one number for each sample."""

    losses: Tensor
    entropies: Tensor
    lack_of_entropy: Tensor
    values: Tensor
    """The critics' mean value of the policy's actions."""


class SAC(OffPolicy):
    """Soft actor-critic. It takes `Algorithm`'s arguments, and a subclass may add to `loss`.

    Each step trains the critics on all its samples, and the policy on half of them, or on all if it
    shares their encoder.
    """

    needs = SacNeeds()
    log_temperature: Tensor
    steps_held: Tensor
    """For how many more steps only the critics learn. Untrained ones would undo a policy that
    came from `init_from` or `imitate`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        spaces, encoder = model.spaces, model.value_encoder or model.encoder
        self._shares = model.value_encoder is None
        self.needs.suited(settings, spaces)
        if spaces.continuous_size and (self._shares or settings.distribution != "squashed"):
            raise ConfigError("algo sac needs critic separate and distribution squashed. Set both.")
        self._choosing, self.noises = bool(spaces.choice_counts), 2 * spaces.continuous_size
        # An action is best read beside the observation itself, so vectors need no encoder.
        plain = not (self._shares or model.convolutional or model.structured)
        reads_inputs = model.built_in and plain
        self.target_encoder = None if reads_inputs else _frozen_copy(encoder)
        self.target_head = _frozen_copy(model.policy_head) if self._shares else None
        inputs = sum(leaf.width for leaf in model.leaves) if reads_inputs else encoder.features
        inputs += spaces.continuous_size + self._shares * model.policy_head.key_numbers
        options = sum(spaces.choice_counts)
        self.critics = TwinCritics(inputs, settings.hidden, options, norm=settings.critic_norm)
        self.target_critics = _frozen_copy(self.critics)
        steps_between = settings.minibatch_steps / settings.samples_per_step
        self._target_rate = min(max(_LEAST_TARGET_RATE, steps_between / _MOST_TARGET_LAG), 0.5)
        self.scale = ReturnScale(settings.gamma)
        taught = bool(settings.init_from or settings.imitate)
        first = _TAUGHT_TEMPERATURE if taught else _FIRST_TEMPERATURE
        self.register_buffer("log_temperature", torch.tensor(math.log(first)))
        self.register_buffer("steps_held", torch.tensor(_STEPS_HELD * taught))

    def read_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        features = self._critic_features(inputs, target=False)
        actions = features.new_zeros(len(features), self.model.spaces.continuous_size)
        return [*super().read_inputs(inputs), self.critics(torch.cat([features, actions], 1))]

    def explore_again(self, batch: Batch, budget: Budget) -> None:
        """The temperature finds the wanted entropy by itself, but from below that is slow."""
        self.log_temperature.clamp_(min=math.log(_FIRST_TEMPERATURE))

    def load_files(self, folder: Path, *, resumed: bool) -> None:
        """The critics' unit must also cover the rewards of recordings that a run starts with."""
        super().load_files(folder, resumed=resumed)
        if len(self.replay) and not resumed:
            flags, rewards = (x.to(self.model.device) for x in self.replay.course())
            self.scale.observe(
                self._counted(rewards, flags), flags > 0, flags.new_zeros((), dtype=torch.bool)
            )

    def _counted(self, rewards: Tensor, flags: Tensor) -> Tensor:
        rewards = rewards.clamp(-1, 1) if self.settings.clip_rewards else rewards
        return rewards * (flags & FILLER == 0)

    def observe(self, batch: Batch) -> None:
        flags, head = batch.rows.flags, self.model.value_head
        rewards = self._counted(batch.rows.rewards, flags)
        after_a_glitch = self.passes.reward_scale.observe(rewards.abs().view(1, -1))[0] > 0
        imagined = batch.rows.measures[..., len(self.settings.info.measured) :]
        least = imagined.abs().max() if self.settings.hindsight else None
        self.scale.observe(rewards, flags & (TERMINATED | RESET) > 0, after_a_glitch, least)
        # The value head is rescaled to the new unit, so that its predictions stay the same.
        for tensor in head.linear.parameters():
            tensor.mul_(torch.where(head.std > 0, head.std / self.scale.unit, 1.0).clamp(max=1))
        head.mean.zero_()
        head.std.copy_(self.scale.largest)
        self.report(
            reward_share=(rewards != 0).float().mean(),
            cut_share=(flags & TRUNCATED > 0).float().mean(),
            return_scale=self.scale.largest.clone(),
        )

    def step(self, transitions: Transitions) -> None:
        """Descend `loss` on the `transitions`, and move the temperature and the target critics."""
        loss, statistics = self.compiling(self.loss)(transitions)
        lack_of_entropy = statistics.pop("lack_of_entropy")
        self.descend(loss, **statistics)
        self.compiling(self._follow)(lack_of_entropy)

    def loss(self, transitions: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """The critics' and the policy's losses on `transitions` as one number, and the statistics.

        A subclass that adds to it passes on all the statistics, since they move the temperature.
        """
        model, live, noise = self.model, transitions.live, transitions.noise
        next_noise, noise = noise.tensor_split(2, 1)
        targets = self.targets(transitions, next_noise)
        inputs = self._floats(transitions.observations)
        features = self._critic_features(inputs, target=False)
        if self._shares:  # A policy is held still only if its encoder is.
            features = torch.where(self.steps_held == 0, features, features.detach())
        judged = self.critics(torch.cat([features, transitions.continuous], 1))
        losses, errors = self.critics.losses(judged, transitions.discrete, targets)
        value_loss = (losses * live).mean()

        count = len(live) if self._shares else -(-len(live) // 2)
        inputs, live = [x[:count] for x in inputs], live[:count]
        outputs = model.policy_head(features) if self._shares else self._policy_outputs(inputs)
        features, judged = features[:count].detach(), judged[:, :count].detach()
        if self._choosing:
            policy = self.choice_loss(outputs, transitions.masks[:count], judged)
        else:
            policy = self.number_loss(outputs, noise[:count], features)
        moving = live * (self.steps_held == 0)
        policy_loss = (policy.losses * moving).mean()
        head_loss = self._head_loss(inputs, features, policy.values, live)
        explained = 1 - errors[0].var(correction=0) / (targets.var(correction=0) + 1e-12)
        loss = torch.add(policy_loss + head_loss, value_loss, alpha=self.settings.value_weight)
        return loss, dict(
            policy_loss=policy_loss,
            value_loss=value_loss,
            entropy=policy.entropies.mean(),
            explained_variance=explained.clamp(min=-1),
            temperature=self.temperature * self.scale.largest,
            value=policy.values.mean() * self.scale.largest,
            lack_of_entropy=(policy.lack_of_entropy * moving).mean(),
        )

    @property
    def temperature(self) -> Tensor:
        """The tuned one, or `entropy_weight` as a share of one step's reward if that is more."""
        least = self.entropy_weight * max(1 - self.settings.gamma, 1e-3)
        return self.log_temperature.exp().clamp(min=least)

    @torch.no_grad()
    def targets(self, transitions: Transitions, noise: Tensor) -> Tensor:
        """The rewards on the way, plus the target critics' value of the policy from there on."""
        model, critics = self.model, self.target_critics
        inputs = self._floats(transitions.next_observations)
        features, lag = self._critic_features(inputs, target=True), self.scale.log_lag.exp()
        outputs = self.target_head(features) if self.target_head else self._policy_outputs(inputs)
        if self._choosing:
            # The lesser of two values would favour whichever choice the critics agree on.
            chances = model.distribution.options(outputs, transitions.next_masks)[:, 0].softmax(1)
            values = (chances * critics.values(critics(features)).mean(0)).sum(1) * lag
        else:
            actions = self._squashed.from_noise(outputs, noise)
            values = critics.values(critics(torch.cat([features, actions], 1))).amin((0, 2)) * lag
        if model.spaces.masked:  # The value head has learned the masks along with the values.
            learned = model.value_head(self._head_features(inputs, features))
            values = torch.where(transitions.next_mask_known, values, learned)
        return torch.addcmul(transitions.returns / self.scale.unit, transitions.discounts, values)

    def number_loss(self, outputs: Tensor, noise: Tensor, features: Tensor) -> PolicyLoss:
        """log π - Q / temperature, at actions drawn from π (Haarnoja et al. 2018, eq. 9)."""
        actions, log_probs = self._squashed.scored_from_noise(outputs, noise)
        judged = self.critics(torch.cat([features, actions], 1), frozen=True)
        values, entropies = self.critics.values(judged)[..., 0], -log_probs.detach()
        losses = log_probs - values.amin(0) / self.temperature
        lack = _ENTROPY_OF_A_NUMBER - entropies / noise.shape[1]
        return PolicyLoss(losses, entropies, lack, values.detach().mean(0))

    def choice_loss(self, outputs: Tensor, masks: Tensor, judged: Tensor) -> PolicyLoss:
        """The KL divergence from softmax(Q / temperature) to π, over the legal choices.

        The paper's divergence runs the other way. It has the same minimum, but no gradient for a
        choice that π has given up.
        """
        options = self.model.distribution.options
        values, log_probs = self.critics.values(judged).mean(0), options(outputs, masks)[:, 0]
        scores = options(values / self.temperature, masks)[:, 0]
        log_probs, wanted = log_probs.log_softmax(1), scores.log_softmax(1)
        losses = (wanted.exp() * (wanted - log_probs)).sum(1)
        most = (scores > ILLEGAL).sum(1).clamp(min=1).log()
        lack = _SHARE_OF_MOST_ENTROPY * most + (wanted.exp() * wanted).sum(1)
        chances = log_probs.detach().exp()
        entropies = -(chances * log_probs.detach()).sum(1)
        return PolicyLoss(losses, entropies, lack, (chances * values).sum(1))

    def _head_loss(
        self, inputs: Sequence[Tensor], features: Tensor, values: Tensor, live: Tensor
    ) -> Tensor:
        """Fit the model's value head, which `Policy.value` reads, on a few of the samples."""
        count = -(-len(live) // 2)
        read = self._head_features([x[:count] for x in inputs], features[:count])
        return ((self.model.value_head(read) - values[:count]).square() * live[:count]).mean()

    @torch.no_grad()
    def _follow(self, lack_of_entropy: Tensor) -> None:
        """Move the temperature towards the wanted entropy, and the targets towards the critics."""
        self.critics.renormalise()
        self.log_temperature.add_(
            lack_of_entropy.nan_to_num(0).clamp(-1, 1), alpha=_TEMPERATURE_RATE
        )
        self.log_temperature.clamp_(*map(math.log, _TEMPERATURES))
        slow: list[Tensor] = []
        fast: list[Tensor] = []
        for target, followed in (
            (self.target_critics, self.critics),
            (self.target_encoder, self._critic_encoder),
            (self.target_head, self.model.policy_head),
        ):
            if target is not None:
                slow += target.parameters()
                fast += followed.parameters()
        torch._foreach_lerp_(slow, fast, self._target_rate)
        self.scale.log_lag.mul_(1 - self._target_rate)
        self.steps_held.sub_(1).clamp_(min=0)

    @property
    def _critic_encoder(self) -> nn.Module:
        return self.model.value_encoder or self.model.encoder

    def _policy_outputs(self, inputs: Sequence[Tensor]) -> Tensor:
        seen = self.model.policy_inputs(inputs)
        return self.model.policy_head(self._encoded(self.model.encoder, seen))

    def _critic_features(self, inputs: Sequence[Tensor], *, target: bool) -> Tensor:
        if self.target_encoder is None:
            return torch.cat([*inputs], 1)
        return self._encoded(self.target_encoder if target else self._critic_encoder, inputs)

    def _head_features(self, inputs: Sequence[Tensor], critic_features: Tensor) -> Tensor:
        if self.target_encoder is None:
            return self._encoded(self._critic_encoder, inputs)
        return self.model.without_keys(critic_features) if self._shares else critic_features

    @property
    def _squashed(self) -> Squashed:
        distribution = self.model.distribution
        assert isinstance(distribution, Squashed)
        return distribution


def _frozen_copy(module: Part) -> Part:
    return copy.deepcopy(module).requires_grad_(False)
