"""What every algorithm builds on, whether it is pronk's or a user's. docs/parts.md is the guide."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from .statistics import Statistics, described, one_number
from .vtrace import divergences, moments, vtrace

_TRACE_FACTORS = 6.0, 0.2  # of 1 - gae_lambda, for the short trace and the long one
_LONG_SHARES = 0.5, 0.9  # without a setback, and in the deepest one


class Estimates(NamedTuple):
    """What `Algorithm.estimate` gives for B unrolls of T steps. None of it has gradients."""

    advantages: Tensor
    """[B, T], in the rewards' units. With two traces, they are a blend of both."""
    value_targets: Tensor
    """[B, T], in the normalised units of `Minibatch.normalised_values`."""
    log_ratios: Tensor
    """[B, T]: the log of the learner's probability of each action over the actor's."""
    lag_kl: Tensor
    """One number: the KL divergence from the actors' policy to the learner's, over new steps."""


class Algorithm(nn.Module):
    """Turns unrolls into gradient steps. A subclass writes `update`.

    Its own parameters are optimised with the model's. They and its buffers are moved to the
    learner's device, saved in checkpoints and restored by `resume`. Actors never get them.

    A subclass's constructor takes `model`, the network that it trains, and `settings`, the run's
    settings, and passes both on. In the shapes below, a batch has B unrolls of T steps, and a
    minibatch has N steps.

    A subclass of `PPO` that keeps no changing state in Python may set `compilable = True`, as
    docs/compiling.md explains.
    """

    passes: Passes
    optimiser: Optimiser
    model: Model
    """The network. `model.inputs_from(observations)` gives floats [N, model.input_size]."""
    writes_gradients = False
    """Whether it fills each `grad` itself, without autograd."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        vars(self)["model"] = model  # As an attribute, torch would count it among our parameters.
        self.settings = settings
        """Every setting of the run, such as `settings.gamma`."""
        self.entropy_weight: Tensor | float = settings.entropy_weight
        """The setting's present value, after any schedule or callback."""
        self._extra_loss = import_callable(settings.extra_loss) if settings.extra_loss else None
        self._statistics = Statistics()

    def update(self, unrolls: Unrolls) -> None:
        """Learn from `unrolls`, which are one batch, by calling `descend` once or more."""
        raise NotImplementedError

    def read_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of every network that reads the floats of the model's leaves."""
        return [*self.model.encode_floats(inputs)]

    def predict(self, unrolls: Unrolls) -> Prediction:
        """The present log-probabilities and values [B, T] of `unrolls`, without gradients."""
        with torch.no_grad():
            return self.passes.predict(unrolls)

    @torch.no_grad()
    def frozen(self, prediction: Prediction) -> Callable[[Minibatch], Any]:
        """A function from a minibatch to its `distribution` as it is now, whatever steps follow.

        `prediction` is what `predict` gave for the batch, with no `descend` since.
        """
        outputs = self.model.policy_head(prediction.policy_features)[:, :-1].flatten(0, 1)
        distribution = copy.deepcopy(self.model.distribution).requires_grad_(False)

        def as_it_was(minibatch: Minibatch) -> Any:
            masks = minibatch.unrolls.flat_actions()[0][minibatch.steps]
            parts = distribution.as_torch(outputs[minibatch.steps], masks)
            return tuple(parts) if len(parts) > 1 else parts[0]

        return as_it_was

    @torch.no_grad()
    def estimate(
        self, unrolls: Unrolls, prediction: Prediction, *, again: bool = False
    ) -> Estimates:
        """V-trace's advantages and value targets [B, T], from the `prediction` for `unrolls`.

        This also moves the statistics by which values are normalised (PopArt, van Hasselt et al.
        2016), unless it is called `again` for the same batch.
        """
        settings, head = self.settings, self.model.value_head
        rewards, log_ratios = self.rewards(unrolls), prediction.log_probs - unrolls.log_probs
        next_values = _after_time_limits(unrolls, prediction, settings.final_value_weight)
        factors = _TRACE_FACTORS if settings.two_traces else (1.0,)
        traces = [
            vtrace(
                rewards=rewards,
                values=prediction.values,
                next_values=next_values,
                ends=unrolls.ends,
                log_ratios=log_ratios,
                gamma=settings.gamma,
                gae_lambda=max(0.0, 1 - factor * (1 - settings.gae_lambda)),
            )
            for factor in factors
        ]
        advantages, targets = (
            _blended(unrolls, self.passes.setbacks, *traces) if settings.two_traces else traces[0]
        )
        lag_kl = divergences(log_ratios[: len(log_ratios) // (1 + settings.replay)]).mean()
        if not again:
            self.report(lag_kl=lag_kl)
            self._follow_values(unrolls, prediction, targets)
        mean, std = head.scale(unrolls.tasks())
        return Estimates(advantages, (targets - mean) / std, log_ratios, lag_kl)

    def _follow_values(self, unrolls: Unrolls, prediction: Prediction, targets: Tensor) -> None:
        """Move the values' statistics, and report what the verdict on learning reads."""
        live = unrolls.live_by_task()
        live = live if len(live) > 1 else live[0]
        seen, (mean, variance) = live.sum((-2, -1)) > 0, moments(targets, live)
        mean_error, error_variance = moments(targets - prediction.values, live)
        self.model.value_head.update(mean, variance, mean_error, seen)
        explained = (1 - error_variance / (variance + 1e-30)).clamp(min=-1)
        sizes = unrolls.rewards.abs()
        self.report(
            explained_variance=(explained * seen).sum() / seen.sum(),
            value_size=(prediction.values.abs().max() / sizes.max()).nan_to_num(0, 0),
            reward_share=(sizes > 0).float().mean(),
            cut_share=unrolls.truncated.float().mean(),
        )

    def rewards(self, unrolls: Unrolls) -> Tensor:
        """The rewards [B, T] of `unrolls`, cut to -1..1 if `clip_rewards` is set."""
        return unrolls.rewards.clamp(-1, 1) if self.settings.clip_rewards else unrolls.rewards

    @torch.no_grad()
    def standardised(self, unrolls: Unrolls, advantages: Tensor, *, again: bool = False) -> Tensor:
        """The `advantages` [B, T] of `unrolls`, centred and scaled as `advantage_scale` says.

        Each task has its own scale, which moves unless this is called `again` for the batch.
        """
        tasks, head = unrolls.tasks(), self.model.value_head
        if self.settings.advantage_scale == "batch":
            least = 1e-6 * head.std
            if tasks is not None:
                advantages, least = advantages / head.std[tasks], 1e-6
            mean, variance = moments(advantages, unrolls.live)
            return (advantages - mean) / (variance.sqrt() + least)
        mean, variance = moments(advantages, live := unrolls.live_by_task())
        spread = (
            self.passes.reward_scale.spread(variance, (live.sum((1, 2)) > 0) & (not again))
            + 1e-6 * head.std
        )
        spread = spread / self.passes.reward_scale.has_signal(
            (unrolls.rewards.abs() * live).amax((1, 2))
        )
        if tasks is not None:
            mean, spread = mean[tasks], spread[tasks]
        return (advantages - mean) / spread

    def minibatches(self, unrolls: Unrolls, epoch: int | None = None) -> Iterator[Minibatch]:
        """The minibatches of `epochs` shuffled passes over `unrolls`, or of pass number `epoch`.

        Each has about `minibatch_steps` steps, and with a memory it holds whole unrolls. It is
        computed when the loop reaches it, and so with the newest weights.
        """
        for chosen in self._choices(unrolls, epoch):
            yield self.passes.minibatch(unrolls, chosen)

    def _choices(self, unrolls: Unrolls, epoch: int | None = None) -> Iterator[Tensor]:
        """The steps, or with a memory the unrolls, of each of `minibatches`."""
        for order in unrolls.orders if epoch is None else [unrolls.orders[epoch]]:
            self._statistics.steps.clear()  # They describe the last epoch.
            yield from order.tensor_split(self.minibatch_count(unrolls))

    def minibatch_count(self, unrolls: Unrolls) -> int:
        """How many minibatches one pass over `unrolls` has."""
        count = round(unrolls.rewards.numel() / self.settings.minibatch_steps)
        return min(count or 1, unrolls.orders.shape[1])

    def with_extra_loss(self, loss: Tensor, minibatch: Minibatch, advantages: Tensor) -> Tensor:
        """`loss`, which is one number, plus the term of `--extra-loss` if there is one.

        That term is computed from `minibatch` and its `advantages` [N].
        """
        if self._extra_loss is None:
            return loss
        term = self._extra_loss(dataclasses.replace(minibatch, advantages=advantages))
        term = one_number(term, f"extra_loss {self.settings.extra_loss} returned", loss.device)
        self._statistics.steps.append({"extra_loss": term.detach()})
        return loss + term

    def descend(self, loss: Tensor, **statistics: Tensor) -> None:
        """Take one optimiser step on `loss`, which is one number with a gradient.

        Each of the `statistics` is one number, and its mean over the last epoch is logged.
        """
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise ConfigError(
                f"algo {self.settings.algo} gave descend {described(loss)}. Give it one number "
                "that has a gradient, such as the mean() of a minibatch's losses."
            )
        logged = self._logged(statistics) | {"grad_norm": self.optimiser.step(loss)}
        self._statistics.steps.append(logged)

    def report(self, **statistics: Tensor) -> None:
        """Log `statistics` that describe the whole batch. Each is one number."""
        self._statistics.batch |= self._logged(statistics)

    def take_statistics(self) -> dict[str, Tensor]:
        """The numbers logged since the last call, by name. pronk calls this after each update."""
        return self._statistics.take()

    def _logged(self, statistics: Mapping[str, Any]) -> dict[str, Tensor]:
        device, algo = self.optimiser.learning_rate.device, self.settings.algo
        return {
            name: one_number(x, f"For {name}, algo {algo} logged", device).detach()
            for name, x in statistics.items()
        }


def _after_time_limits(unrolls: Unrolls, prediction: Prediction, weight: float) -> Tensor:
    """The next values [B, T], with those of final observations drawn towards the mean value.

    No target ever checks a final observation's value. If episodes are much shorter than the
    horizon, its errors pass back to the episode's start, and on through many more episodes.
    """
    if weight == 1:
        return prediction.next_values
    mean, tasks = moments(prediction.values, unrolls.live_by_task())[0], unrolls.tasks()
    mean = mean if tasks is None else mean[tasks]
    drawn = mean + weight * (prediction.next_values - mean)
    return torch.where(unrolls.truncated, drawn, prediction.next_values)


def _blended(
    unrolls: Unrolls, setbacks: Tensor, short: tuple[Tensor, Tensor], long: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Weighted means of two traces' advantages and value targets.

    The short trace leans on the values and has little noise. The long one sees effects that the
    values have not learned yet. Its larger advantages are shrunk to the short one's spread first.
    A falling return is the sign that the values mislead, so the long trace then counts for more.
    """
    live, tasks = unrolls.live_by_task(), unrolls.tasks()
    ratio = (moments(short[0], live)[1] / (moments(long[0], live)[1] + 1e-30)).sqrt()
    share = _LONG_SHARES[0] + (_LONG_SHARES[1] - _LONG_SHARES[0]) * setbacks
    if tasks is not None:
        ratio, share = ratio[tasks], share[tasks]
    return short[0].lerp(ratio * long[0], share), short[1].lerp(long[1], share)
