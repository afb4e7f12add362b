"""What every algorithm builds on, whether it is pronk's or a user's. docs/parts.md is the guide."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.errors import ConfigError
from ...system.imports import import_callable
from ..data.passes import Minibatch, Passes, Prediction
from ..data.unrolls import Unrolls
from ..optim.optimiser import Optimiser
from .vtrace import divergences, moments, vtrace

_LONG_HORIZON, _MOST_CUTS_PER_HORIZON = 60, 4


class Estimates(NamedTuple):
    """V-trace's estimates. All but the last are [B, T]."""

    advantages: Tensor
    """In the rewards' units."""
    value_targets: Tensor
    """In the normalised units of `Minibatch.normalised_values`."""
    log_ratios: Tensor
    """The log of the learner's probability of each action over the actor's."""
    lag_kl: Tensor
    """The KL divergence from the actors' policy to the learner's, over the new steps."""


class Algorithm(nn.Module):
    """Turns unrolls into gradient steps. A subclass writes `update`.

    Its own parameters are optimised with the model's. They and its buffers are moved to the
    learner's device, saved in checkpoints and restored by `resume`. Actors never get them.
    """

    passes: Passes
    optimiser: Optimiser
    model: Model
    writes_gradients = False
    """Whether it fills each `grad` itself, without autograd."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        vars(self)["model"] = model  # As an attribute, torch would count it among our parameters.
        self.settings = settings
        self.entropy_weight: Tensor | float = settings.entropy_weight
        """The setting's present value, after any schedule or callback."""
        self._extra_loss = import_callable(settings.extra_loss) if settings.extra_loss else None
        self._reported: dict[str, Tensor] = {}
        self._steps: list[dict[str, Tensor]] = []

    def update(self, unrolls: Unrolls) -> None:
        """Learn from one batch, by calling `descend` once or more."""
        raise NotImplementedError

    def predict(self, unrolls: Unrolls) -> Prediction:
        """The present log-probabilities and values of every step, from one pass."""
        with torch.no_grad():
            return self.passes.predict(unrolls)

    @torch.no_grad()
    def estimate(self, unrolls: Unrolls, prediction: Prediction) -> Estimates:
        """V-trace's advantages and value targets. Call it once for a batch, because it also moves
        the statistics by which values are normalised (PopArt, van Hasselt et al. 2016)."""
        settings, head, live = self.settings, self.model.value_head, unrolls.live_by_task()
        log_ratios = prediction.log_probs - unrolls.log_probs
        advantages, targets = vtrace(
            rewards=self.rewards(unrolls),
            values=prediction.values,
            next_values=prediction.next_values,
            ends=unrolls.ends,
            log_ratios=log_ratios,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
        )
        live = live if len(live) > 1 else live[0]
        seen, (mean, variance) = live.sum((-2, -1)) > 0, moments(targets, live)
        mean_error, error_variance = moments(targets - prediction.values, live)
        head.update(
            mean, variance, common_error(mean_error, unrolls.truncated, settings.gamma), seen
        )
        explained = (1 - error_variance / (variance + 1e-30)).clamp(min=-1)
        lag_kl = divergences(log_ratios[: len(log_ratios) // (1 + settings.replay)]).mean()
        sizes = unrolls.rewards.abs()
        self.report(
            lag_kl=lag_kl,
            explained_variance=(explained * seen).sum() / seen.sum(),
            value_size=(prediction.values.abs().max() / sizes.max()).nan_to_num(0, 0),
            reward_share=(sizes > 0).float().mean(),
            cut_share=unrolls.truncated.float().mean(),
        )
        mean, std = head.scale(unrolls.tasks())
        return Estimates(advantages, (targets - mean) / std, log_ratios, lag_kl)

    def rewards(self, unrolls: Unrolls) -> Tensor:
        """The unrolls' rewards, cut to -1..1 if `clip_rewards` is set."""
        return unrolls.rewards.clamp(-1, 1) if self.settings.clip_rewards else unrolls.rewards

    @torch.no_grad()
    def standardised(self, unrolls: Unrolls, advantages: Tensor) -> Tensor:
        """Advantages [B, T], centred and at the scale that `advantage_scale` names. Call it once
        for a batch. Each task has a scale of its own, so that its units do not matter."""
        tasks, head = unrolls.tasks(), self.model.value_head
        if self.settings.advantage_scale == "batch":
            least = 1e-6 * head.std
            if tasks is not None:
                advantages, least = advantages / head.std[tasks], 1e-6
            mean, variance = moments(advantages, unrolls.live)
            return (advantages - mean) / (variance.sqrt() + least)
        mean, variance = moments(advantages, live := unrolls.live_by_task())
        spread = self.passes.reward_scale.spread(variance, live.sum((1, 2)) > 0) + 1e-6 * head.std
        if tasks is not None:
            mean, spread = mean[tasks], spread[tasks]
        return (advantages - mean) / spread

    def minibatches(self, unrolls: Unrolls) -> Iterator[Minibatch]:
        """`epochs` shuffled passes. Each minibatch is computed when it is asked for."""
        for order in unrolls.orders:
            self._steps.clear()  # The statistics describe the last epoch.
            for chosen in order.tensor_split(self.minibatch_count(unrolls)):
                yield self.passes.minibatch(unrolls, chosen)

    def minibatch_count(self, unrolls: Unrolls) -> int:
        count = round(unrolls.rewards.numel() / self.settings.minibatch_steps)
        return min(count or 1, unrolls.orders.shape[1])

    def with_extra_loss(self, loss: Tensor, minibatch: Minibatch, advantages: Tensor) -> Tensor:
        """The loss plus the term of `--extra-loss`, if there is one."""
        if self._extra_loss is None:
            return loss
        term = self._extra_loss(dataclasses.replace(minibatch, advantages=advantages))
        term = _one_number(term, f"extra_loss {self.settings.extra_loss} returned", loss.device)
        self._steps.append({"extra_loss": term.detach()})
        return loss + term

    def descend(self, loss: Tensor, **statistics: Tensor) -> None:
        """Take one optimiser step. The statistics' means over the last epoch are logged."""
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise ConfigError(
                f"algo {self.settings.algo} gave descend {_described(loss)}. Give it one number "
                "that has a gradient, such as the mean() of a minibatch's losses."
            )
        self._steps.append(self._logged(statistics) | {"grad_norm": self.optimiser.step(loss)})

    def report(self, **statistics: Tensor) -> None:
        """Log numbers that describe the whole batch."""
        self._reported |= self._logged(statistics)

    def take_statistics(self) -> dict[str, Tensor]:
        steps, reported, self._steps, self._reported = self._steps, self._reported, [], {}
        names = dict.fromkeys(name for step in steps for name in step)
        means = {x: torch.stack([step[x] for step in steps if x in step]).mean() for x in names}
        return means | reported

    def _logged(self, statistics: Mapping[str, Any]) -> dict[str, Tensor]:
        device, algo = self.optimiser.learning_rate.device, self.settings.algo
        return {
            name: _one_number(x, f"For {name}, algo {algo} logged", device).detach()
            for name, x in statistics.items()
        }


def common_error(mean_error: Tensor, truncated: Tensor, gamma: float) -> Tensor:
    """The part of the values' mean error that may go straight into their bias.

    That is none of it if time limits come several times within a long horizon. Most of a value then
    rests on final observations, which no target checks, and would grow faster than it is fitted.
    """
    if 1 - gamma >= 1 / _LONG_HORIZON:
        return mean_error
    return mean_error * (truncated.float().mean() <= _MOST_CUTS_PER_HORIZON * (1 - gamma))


def _one_number(value: Any, culprit: str, device: torch.device) -> Tensor:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value if value.ndim == 0 and value.dtype == torch.float32 else value.float().sum()
    if isinstance(value, int | float):
        return torch.full((), float(value), device=device)
    raise ConfigError(f"{culprit} {_described(value)}. Use one number, such as a tensor's mean().")


def _described(value: Any) -> str:
    return f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.60}"
