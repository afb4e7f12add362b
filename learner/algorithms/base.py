"""What every algorithm builds on, whether it is pronk's or a user's. docs/parts.md is the guide."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.errors import ConfigError
from ...system.imports import import_callable
from ..budget import Budget
from ..data.batch import Batch
from ..data.passes import Minibatch, Passes, Prediction
from ..data.unrolls import Unrolls
from ..device.compiling import Compiling
from ..device.graph import Graphs
from ..optim.motion import first_filters
from ..optim.optimiser import Optimiser
from ..optim.schedule import entropy_weight, follow_budget, follow_kl, is_fading_out
from .extras.exploration import follow_band, loosen, suit_rate
from .extras.limits import Limits
from .maths.vtrace import Trace, divergences, moments, vtrace
from .needs import Needs
from .statistics import Statistics, described, one_number


class Estimates(NamedTuple):
    """What `Algorithm.estimate` gives for B unrolls of T steps. None of it has gradients."""

    advantages: Tensor
    """[B, T], in the rewards' units."""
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

    needs: ClassVar[Needs] = Needs()
    model: Model
    """The network. `model.inputs_from(observations)` gives floats [N, model.input_size]."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        vars(self)["model"] = model  # As an attribute, torch would count it among our parameters.
        self.settings = settings
        """Every setting of the run, such as `settings.gamma`."""
        self.entropy_weight: Tensor | float = settings.entropy_weight
        """The setting's present value, after any schedule or callback."""
        self._extra_loss = import_callable(settings.extra_loss) if settings.extra_loss else None
        self._extra_term: Tensor | None = None
        self._statistics, self._names = Statistics(), list[str]()
        self.passes, self.compiling = Passes(settings, model), Compiling(settings, model, self)
        self.limits = Limits(settings) if settings.limit else None
        self._entropy_weight = torch.zeros((), device=model.device)

    @functools.cached_property
    def optimiser(self) -> Optimiser:
        """It is made on first use, when a subclass has added its own parameters."""
        model, settings = self.model, self.settings
        named = dict([*model.named_parameters(), *self.named_parameters("algorithm")])
        apart = model.value_encoder is not None and settings.critic_rate_factor != 1
        critic = (name for name in named if apart and name.startswith("value_"))
        # Many small tensors make a step slow on a CPU. Convolutions keep their own memory order.
        flat = not (settings.own_parts or model.convolutional or model.fixed_shapes)
        return Optimiser(
            named,
            settings.learning_rate,
            settings.max_grad_norm,
            muon=settings.optimiser == "muon",
            rmsprop=settings.optimiser == "rmsprop",
            flat=flat and settings.optimiser != "rmsprop",
            frame_filters=first_filters(settings, model),
            rate_factors=dict.fromkeys(critic, settings.critic_rate_factor),
        )

    def saved_state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint holds beside the model. They only change in place."""
        own = self.state_dict(prefix="algorithm/")
        return self.optimiser.state | self.passes.reward_scale.state | own

    def save_files(self, folder: Path) -> None:
        """Bring up to date what is too large for a checkpoint."""

    def load_files(self, folder: Path, *, resumed: bool) -> None:
        """Take up what `save_files` wrote. It is called once, before the first update."""

    def follow_schedules(self, budget: Budget, overrides: Mapping[str, float]) -> None:
        follow_budget(self.optimiser.learning_rate, self.settings, budget.done)
        suit_rate(self.optimiser.learning_rate, self.model, self.settings)
        if "learning_rate" in overrides:
            self.optimiser.learning_rate.fill_(overrides["learning_rate"])
        weight = overrides.get("entropy_weight", entropy_weight(self.settings, budget.done))
        # A graph or compiled code would take a Python number for a constant.
        frozen = self.model.fixed_shapes or self.compiling.on
        self.entropy_weight = self._entropy_weight.fill_(weight) if frozen else weight

    def learn(
        self, batch: Batch, budget: Budget, generator: torch.Generator, graph: Graphs | None
    ) -> dict[str, Tensor]:
        """All that is done with one batch. Return its statistics by name."""
        settings, unrolls = self.settings, self.prepare(batch, budget, generator)
        if self.limits is not None:
            self.limits.follow(unrolls, self._clipped(unrolls), len(batch.rows.flags), budget)
        numbers = self._run(lambda x: self.update(unrolls.holding(x)), unrolls.tensors(), graph)
        found = dict(zip(self._names, numbers, strict=True))
        for asked, name, lack in (
            (
                settings.extra_loss,
                "extra_loss",
                "never calls with_extra_loss. Leave extra_loss out",
            ),
            (settings.schedule == "kl", "kl", "logs no kl for that schedule. Choose another"),
        ):
            if asked and name not in found:
                raise ConfigError(f"algo {settings.algo} {lack}, or change the algorithm.")
        if "kl" in found:
            follow_kl(self.optimiser.learning_rate, settings, found["kl"])
        follow_band(self.model, settings, budget)
        if self.limits is not None:
            prices = zip(settings.limits, self.limits.prices.clone(), strict=True)
            found |= {f"price_of_{key}": price for key, price in prices}
        return found

    @torch.no_grad()
    def explore_again(self, batch: Batch, budget: Budget) -> None:
        """Make the policy as unsure as a new one would be by now. It keeps its preferences."""
        loosen(self.model, self.settings, self.passes.latest_outputs(batch), budget)

    def prepare(self, batch: Batch, budget: Budget, generator: torch.Generator) -> Unrolls:
        observe = not is_fading_out(self.settings, budget.done)
        return self.passes.prepare(batch, generator, observe=observe)

    def _run(
        self, work: Callable[[list[Tensor]], None], inputs: list[Tensor], graph: Graphs | None
    ) -> Tensor:
        """`work(inputs)`, as a graph if there is one. Return what it logs, as `_names` lists it."""

        def logged(tensors: list[Tensor]) -> Tensor:
            work(tensors)
            found = self._statistics.take() | {"learning_rate": self.optimiser.learning_rate}
            self._names = list(found)
            return torch.stack([*found.values()])

        return graph(logged, inputs) if graph else logged(inputs)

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

        def trace(gae_lambda: float) -> tuple[Tensor, Tensor]:
            return vtrace(
                rewards=rewards,
                values=prediction.values,
                next_values=prediction.next_values,
                ends=unrolls.ends,
                log_ratios=log_ratios,
                gamma=self._discounts(unrolls),
                gae_lambda=gae_lambda,
            )

        advantages, targets = self._traced(unrolls, trace)
        lag_kl = divergences(log_ratios[: len(log_ratios) // (1 + settings.replay)]).mean()
        if not again:
            self.report(lag_kl=lag_kl)
            self._follow_values(unrolls, prediction, targets)
        mean, std = head.scale(unrolls.tasks())
        return Estimates(advantages, (targets - mean) / std, log_ratios, lag_kl)

    def _discounts(self, unrolls: Unrolls) -> Tensor | float:
        return unrolls.discounts

    def _traced(self, unrolls: Unrolls, trace: Trace) -> tuple[Tensor, Tensor]:
        return trace(self.settings.gae_lambda)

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
            action_size=(unrolls.rows.continuous.square().mean()).sqrt().nan_to_num(0),
        )

    def rewards(self, unrolls: Unrolls) -> Tensor:
        """The rewards [B, T] of `unrolls`, cut to -1..1 if `clip_rewards` is set, and less the
        present price of any costs."""
        rewards = self._clipped(unrolls)
        return rewards if self.limits is None else rewards - unrolls.costs @ self.limits.prices

    def _clipped(self, unrolls: Unrolls) -> Tensor:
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
            (self.rewards(unrolls).abs() * live).amax((1, 2))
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

    def _choices(self, unrolls: Unrolls, epoch: int | None) -> Iterator[Tensor]:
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
        self._extra_term = term.detach()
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
        self._statistics.steps.append(
            logged | ({} if self._extra_term is None else {"extra_loss": self._extra_term})
        )

    def report(self, **statistics: Tensor) -> None:
        """Log `statistics` that describe the whole batch. Each is one number."""
        self._statistics.batch |= self._logged(statistics)

    def _logged(self, statistics: Mapping[str, Any]) -> dict[str, Tensor]:
        device, algo = self.optimiser.learning_rate.device, self.settings.algo
        return {
            name: one_number(x, f"For {name}, algo {algo} logged", device).detach()
            for name, x in statistics.items()
        }
