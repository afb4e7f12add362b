"""One update from one batch. docs/learning.md gives the maths."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..policy._model import Model
from ..protocol._config import Config, batch_unrolls
from ..protocol._unroll import FILLER, RESET, TERMINATED, TRUNCATED
from . import _losses as losses
from ._batch import Batch, stack_frames
from ._encoding import Encoding
from ._graph import Capture, GraphedUpdate, Tensors, capture_cuda_graph
from ._optimiser import Optimiser
from ._precision import use_bf16
from ._replay import Replay
from ._vtrace import vtrace

STATISTICS = (
    "policy_loss", "value_loss", "entropy", "kl", "grad_norm", "lag_kl", "explained_variance",
    "learning_rate",
)  # fmt: skip
_KL_LOW, _KL_HIGH, _RATE_STEP, _RATE_RANGE = 0.0075, 0.03, 1.5, (1 / 50, 6.0)
_ROW_FIELDS = ("flags", "rewards", "log_probs", "state")
_ACTION_FIELDS = ("masks", "discrete", "continuous")


class Targets(NamedTuple):
    """What the losses need for each step. They are kept as the columns of one table."""

    log_p: Tensor
    lag_log_ratios: Tensor
    """log(p / mu)"""
    weighted_advantages: Tensor
    normalised_values: Tensor
    live: Tensor
    """0 for a filler step, and else 1."""
    tether_strengths: Tensor


def why_no_graph(config: Config, model: Model) -> str | None:
    if not model.built_in:
        return "a graph would freeze whatever your network keeps in Python"
    if config.lstm:
        return "an LSTM's shapes vary"
    return "deterministic is set" if config.deterministic else None


class Trainer:
    """Without an LSTM, nothing here reads a tensor's content, so a GPU is never waited for."""

    def __init__(
        self,
        config: Config,
        model: Model,
        device: torch.device,
        capture: Capture | None = capture_cuda_graph,
    ) -> None:
        self.config, self.model, self.device = config, model.to(device), device
        self.optimiser = Optimiser(
            model, config.learning_rate, config.max_grad_norm, muon=config.optimiser == "muon"
        )
        for module in model.modules():
            if isinstance(module, torch.nn.RNNBase):  # cuDNN has no gradients in evaluation mode.
                module.train().dropout = 0.0
        self.bf16 = use_bf16(config, model, device)
        self._encoding = Encoding(model, bf16=self.bf16, chunk_steps=config.minibatch_steps)
        self._generator = torch.Generator()  # On the CPU, so that every device draws alike.
        self._rows, self._length = batch_unrolls(config), config.unroll_steps
        self._replay = Replay(config.replay, self._rows)
        self.optimise: Callable[[Tensors], Tensor] = self._optimise
        possible = device.type == "cuda" or capture is not capture_cuda_graph
        if capture and possible and not why_no_graph(config, model):
            state = [*model.state_dict().values(), *self.optimiser.state.values()]
            self.optimise = GraphedUpdate(self._optimise, state, capture)

    def update(self, batch: Batch, version: int, fraction_done: float) -> Tensor:
        """Train on the batch, and return the STATISTICS."""
        if batch.arrived is not None:
            batch.arrived.wait()
        if self.config.schedule == "linear":
            self.optimiser.learning_rate.fill_(
                self.config.learning_rate * max(0.0, 1 - fraction_done)
            )
        self._generator.manual_seed((self.config.seed * 1_000_003 + version) % 2**63)
        return self.optimise(self.prepare(batch.tensors))

    @torch.no_grad()
    def prepare(self, tensors: Tensors) -> Tensors:
        """Do all that has a varying shape, and give the rest of the update fixed ones."""
        model, extended, fresh = self.model, self._replay.extended, self._rows
        self._replay.draw(self._generator, self.device)
        inputs = {name: extended(name, tensors[name]) for name in _ROW_FIELDS}
        inputs |= {name: extended(name, tensors[name]).flatten(0, 1) for name in _ACTION_FIELDS}
        flags = inputs["flags"]
        for index, leaf in enumerate(model.leaves):
            name = f"observations{index}"
            raw = extended(name, tensors[name])
            if model.spaces.stacked_frames:
                raw = stack_frames(raw, flags, model.spaces.stacked_frames)
            inputs[name] = leaf.arrange(raw.flatten(0, 1))
            leaf.observe(inputs[name][: fresh * (self._length + 1)])
        finals = model.arrange([tensors[f"finals{i}"] for i in range(len(model.leaves))])
        final_steps, final_values = tensors["final_steps"], torch.zeros_like(tensors["rewards"])
        if model.memory is not None:
            inputs["final_steps"] = final_steps
            inputs["final_features"] = self._encoding.of_any_number(finals)[0]
        elif len(final_steps):
            values = model.value_head.in_reward_units(self._encoding.of_any_number(finals)[1])
            final_values.view(-1).index_copy_(0, final_steps, values)
        inputs["final_values"] = extended("final_values", final_values)
        units = len(flags) if model.memory else flags.numel()
        orders = [
            torch.randperm(units, generator=self._generator) for _ in range(self.config.epochs)
        ]
        inputs["orders"] = torch.stack(orders).to(self.device, non_blocking=True)
        return inputs

    def _optimise(self, inputs: Tensors) -> Tensor:
        config = self.config
        if config.algo == "a2c":
            policy, value, final_values = self._whole_batch(inputs)
            table, summary = self._targets(inputs, policy, value, final_values)
            policy, value = policy[:, :-1].flatten(0, 1), value[:, :-1].flatten(0, 1)
            last_epoch = [self._descend(policy, value, table, [inputs[n] for n in _ACTION_FIELDS])]
        else:
            with torch.no_grad():
                table, summary = self._targets(inputs, *self._whole_batch(inputs))
            count = min(round(len(table) / config.minibatch_steps), len(inputs["orders"][0]))
            last_epoch = []
            for order in inputs["orders"]:
                last_epoch = [self._minibatch(inputs, table, x) for x in order.tensor_split(count)]
        statistics = torch.stack(last_epoch).mean(0)
        if config.schedule == "kl":
            self._follow_kl(statistics[STATISTICS.index("kl")])
        return torch.cat([statistics, summary, self.optimiser.learning_rate[None]])

    def _whole_batch(self, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """Policy and value features [B, T + 1, F], and the final observations' values [B, T]."""
        model, flags, final_values = self.model, inputs["flags"], inputs["final_values"]
        encoded = self._encoding.in_chunks(self._observations(inputs))
        policy, value = (x.unflatten(0, (len(flags), -1)) for x in encoded)
        if model.memory is None:
            return policy, value, final_values
        steps, finals = inputs["final_steps"], inputs["final_features"]
        resets = torch.cat([flags & RESET > 0, flags.new_zeros(len(flags), 1) > 0], 1)
        hidden, final_hidden = model.memory.unroll(
            policy, inputs["state"], resets, finals, steps + steps // self._length
        )
        values = model.value_head.in_reward_units(torch.cat([finals, final_hidden], -1))
        final_values.view(-1).index_copy_(0, steps, values.detach())
        features = torch.cat([policy, hidden], -1)
        return features, features, final_values

    @torch.no_grad()
    def _targets(
        self, inputs: Tensors, policy: Tensor, value: Tensor, final_values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The table of `Targets`, then lag_kl and explained_variance. Moves the value head."""
        config, model, flags = self.config, self.model, inputs["flags"]
        outputs = model.policy_head(policy)[:, :-1].flatten(0, 1)
        log_p = model.distribution.score(outputs, *(inputs[name] for name in _ACTION_FIELDS))[0]
        log_ratios = log_p.view_as(flags) - inputs["log_probs"]
        values = model.value_head.in_reward_units(value)
        next_values = torch.where(flags & TRUNCATED > 0, final_values, values[:, 1:])
        advantages, targets = vtrace(
            rewards=inputs["rewards"].clamp(-1, 1) if config.clip_rewards else inputs["rewards"],
            values=values[:, :-1],
            next_values=next_values.masked_fill(flags & TERMINATED > 0, 0),
            ends=flags & (TERMINATED | RESET) > 0,
            log_ratios=log_ratios,
            gamma=config.gamma,
            gae_lambda=config.gae_lambda,
        )
        live = (flags & FILLER == 0).float()
        target_mean, target_variance = losses.moments(targets, live)
        mean_error, error_variance = losses.moments(targets - values[:, :-1], live)
        head = model.value_head
        head.update(target_mean, target_variance, mean_error)
        if config.algo == "ppo":
            mean, variance = losses.moments(advantages, live)
            advantages = (advantages - mean) / (variance.sqrt() + 1e-6 * head.std)
            weights = losses.importance_weights(log_ratios, losses.PPO_WEIGHT_CAP)
        else:
            advantages = advantages / head.std
            weights = losses.importance_weights(log_ratios, losses.A2C_WEIGHT_CAP)
        lag_kl = losses.divergences(log_ratios[: self._rows]).mean()
        columns = Targets(
            log_p, log_ratios, advantages * weights * live, (targets - head.mean) / head.std, live,
            losses.tether_strength(lag_kl) * live,
        )  # fmt: skip
        unexplained = error_variance / (target_variance + 1e-30)
        summary = torch.stack([lag_kl, (1 - unexplained).clamp(min=-1)])
        return torch.stack([column.flatten() for column in columns], 1), summary

    def _minibatch(self, inputs: Tensors, table: Tensor, chosen: Tensor) -> Tensor:
        """One step on some steps of the batch or, with an LSTM, on some of its rows."""
        memory, length, steps = self.model.memory, self._length, chosen
        if memory is not None:
            steps = (chosen[:, None] * length + torch.arange(length, device=self.device)).flatten()
        places = steps + steps // length
        policy, value = self._encoding.at_once(
            [x.index_select(0, places) for x in self._observations(inputs)]
        )
        if memory is not None:
            hidden, _ = memory.unroll(
                policy.unflatten(0, (-1, length)), inputs["state"][chosen],
                inputs["flags"][chosen] & RESET > 0, policy[:0], chosen[:0],
            )  # fmt: skip
            policy = value = torch.cat([policy, hidden.flatten(0, 1)], -1)
        actions = [inputs[name].index_select(0, steps) for name in _ACTION_FIELDS]
        return self._descend(policy, value, table.index_select(0, steps), actions)

    def _descend(
        self, policy: Tensor, value: Tensor, table: Tensor, actions: list[Tensor]
    ) -> Tensor:
        config, model = self.config, self.model
        log_p, lag_log_ratios, advantages, targets, live, tether = Targets(*table.unbind(1))
        log_probs, entropies = model.distribution.score(model.policy_head(policy), *actions)
        log_ratios = (log_probs - log_p).clamp(max=20)
        if config.algo == "ppo":
            policy_loss = losses.ppo_losses(log_ratios.exp(), advantages, config.clip).mean()
        else:
            policy_loss = losses.a2c_losses(log_probs, advantages).mean()
        value_loss = ((model.value_head(value) - targets).square() * live).mean()
        entropy = (entropies * live).mean()
        loss = torch.add(policy_loss, value_loss, alpha=config.value_weight)
        if config.entropy_weight:
            loss = torch.sub(loss, entropy, alpha=config.entropy_weight)
        if config.algo == "ppo" and config.max_lag > losses.UNTETHERED_LAG and not config.replay:
            loss = loss + losses.tether_losses(log_ratios + lag_log_ratios, tether).mean()
        norm = self.optimiser.step(loss)
        with torch.no_grad():
            weights = losses.importance_weights(lag_log_ratios, losses.PPO_WEIGHT_CAP)
            kl = (weights * losses.divergences(log_ratios)).mean()
            return torch.stack([policy_loss, value_loss, entropy, kl, norm])

    def _follow_kl(self, kl: Tensor) -> None:
        factor = torch.where(
            kl > _KL_HIGH, 1 / _RATE_STEP, torch.where(kl < _KL_LOW, _RATE_STEP, 1)
        )
        low, high = (bound * self.config.learning_rate for bound in _RATE_RANGE)
        self.optimiser.learning_rate.mul_(factor).clamp_(low, high)

    def _observations(self, inputs: Tensors) -> list[Tensor]:
        return [inputs[f"observations{index}"] for index in range(len(self.model.leaves))]
