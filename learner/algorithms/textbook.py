"""PPO and IMPALA as they were published, without pronk's additions. See docs/parts.md."""

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.errors import ConfigError
from ..data.passes import Minibatch
from ..data.unrolls import Unrolls
from .a2c import A2C
from .base import Algorithm
from .maths.losses import clipped_loss
from .maths.vtrace import divergences, moments, vtrace
from .needs import TextbookImpalaNeeds, TextbookPpoNeeds

_LARGEST_SCALED_REWARD = 10.0


class TextbookPPO(Algorithm):
    """Schulman et al. 2017 (arXiv 1707.06347), with the details of its original code that Huang et
    al. 2022 list in "The 37 Implementation Details of Proximal Policy Optimization"."""

    needs = TextbookPpoNeeds()
    sums: Tensor

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        if settings.replay:
            raise ConfigError("algo textbook-ppo has no correction for replay. Set replay to 0.")
        # For each task: the count, the sum and the sum of squares of the discounted returns so far.
        self.register_buffer("sums", torch.zeros(3, len(settings.tasks), dtype=torch.float64))
        _use_plain_values(model)

    def update(self, unrolls: Unrolls) -> None:
        settings, rewards = self.settings, self.rewards(unrolls)
        scale = self._follow_returns(unrolls)
        if not settings.clip_rewards:
            rewards = rewards.clamp(-_LARGEST_SCALED_REWARD * scale, _LARGEST_SCALED_REWARD * scale)
        old = self.predict(unrolls)
        advantages, returns = vtrace(  # With all ratios at 1, this is GAE.
            rewards=rewards,
            values=old.values,
            next_values=old.next_values,
            ends=unrolls.ends,
            log_ratios=torch.zeros_like(rewards),
            gamma=unrolls.discounts,
            gae_lambda=settings.gae_lambda,
        )
        columns = advantages / scale, returns / scale, old.values / scale, unrolls.log_probs
        table = torch.stack([*columns, unrolls.live]).flatten(1)
        for minibatch in self.minibatches(unrolls):
            self._learn_from(minibatch, table)

    def _learn_from(self, minibatch: Minibatch, table: Tensor) -> None:
        settings = self.settings
        advantages, returns, old_values, log_mu, live = table[:, minibatch.steps]
        mean, variance = moments(advantages[None], live[None])
        advantages = (advantages - mean) / (variance.sqrt() + 1e-8) * live
        log_ratios = (minibatch.log_probs - log_mu).clamp(max=20)
        policy_loss = clipped_loss(log_ratios, advantages, settings.clip)
        values = minibatch.normalised_values
        clipped = old_values + (values - old_values).clamp(-settings.clip, settings.clip)
        errors = torch.maximum((values - returns).square(), (clipped - returns).square())
        value_loss, entropy = 0.5 * (errors * live).mean(), (minibatch.entropies * live).mean()
        loss = policy_loss + settings.value_weight * value_loss - self.entropy_weight * entropy
        self.descend(
            self.with_extra_loss(loss, minibatch, advantages),
            policy_loss=policy_loss,
            value_loss=value_loss,
            entropy=entropy,
            kl=divergences(log_ratios).mean(),
        )

    def _follow_returns(self, unrolls: Unrolls) -> Tensor:
        """The unit of rewards and values: the spread of the discounted sum of past rewards."""
        head = self.model.value_head
        if not self.settings.clip_rewards:
            running, sums = torch.zeros_like(unrolls.rewards[:, 0]), []
            for reward, end in zip(unrolls.rewards.T, unrolls.ends.T, strict=True):
                sums.append(running := reward + self.settings.gamma * running)
                running = running * ~end
            past, live = torch.stack(sums, 1).double(), unrolls.live_by_task()
            self.sums += torch.stack([(live * past**power).sum((1, 2)) for power in range(3)])
            mean, square = self.sums[1:] / self.sums[0].clamp(min=1)
            head.std.copy_(((square - mean**2).clamp(min=0) + 1e-8).sqrt().view_as(head.std))
        return head.scale(unrolls.tasks())[1]


class TextbookImpala(A2C):
    """Espeholt et al. 2018 (arXiv 1802.01561, section 4.2). Its losses are sums, and not means."""

    needs = TextbookImpalaNeeds()

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        _use_plain_values(model)

    def update(self, unrolls: Unrolls) -> None:
        settings, prediction = self.settings, self.passes.predict(unrolls)
        log_ratios = prediction.log_probs - unrolls.log_probs
        advantages, targets = vtrace(
            rewards=self.rewards(unrolls),
            values=prediction.values,
            next_values=prediction.next_values,
            ends=unrolls.ends,
            log_ratios=log_ratios,
            gamma=unrolls.discounts,
            gae_lambda=settings.gae_lambda,
        )
        mean, std = self.model.value_head.scale(unrolls.tasks())
        steps = self.passes.whole(unrolls, prediction)
        loss, statistics = self._loss(steps, advantages, log_ratios, (targets - mean) / std, 0.5)
        self.descend(targets.numel() * loss, **statistics, lag_kl=divergences(log_ratios).mean())


def _use_plain_values(model: Model) -> None:
    """Give an untrained value head the unit 1, and the usual size of its first weights."""
    head = model.value_head
    if not head.batches.any():
        head.linear.weight.data.div_(head.linear.weight.data.norm(dim=1, keepdim=True))
        for statistic in head.std, head.variance, head.batches:
            statistic.fill_(1)
