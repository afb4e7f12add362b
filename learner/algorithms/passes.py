"""The network's passes over a batch: all of it for the targets, and minibatches for the loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...policy.model import Model
from ...protocol.config.resolved import Settings
from ...protocol.wire.unroll import RESET, TRUNCATED, Rows
from ..data.batch import Batch, task_members
from ..data.frames import stack_frames
from ..data.replay import Replay
from ..data.rewards import RewardScale
from ..device.encoding import Encoding
from .losses import Outputs
from .targets import (
    Returns,
    Targets,
    common_error,
    divergences,
    estimate_returns,
    moments,
    scale_targets,
)


class Inputs(NamedTuple):
    """A batch and its replayed rows, ready to train on. Without an LSTM its shapes are fixed."""

    rows: Rows[Tensor]
    """Their observations are arranged for the model: [B * (T + 1), ...] for each leaf."""
    orders: Tensor
    """[epochs, B * T]: shuffled steps, or with an LSTM [epochs, B]: shuffled rows."""
    final_values: Tensor
    """[B, T]. An LSTM's depend on its state, so they are made later from the next two."""
    final_steps: Tensor
    final_features: Tensor

    def flat(self) -> list[Tensor]:
        return [*self[1:], *self.rows.arrays()]

    @staticmethod
    def of(flat: list[Tensor]) -> "Inputs":
        others = len(Inputs._fields) - 1
        return Inputs(Rows.of(flat[others:]), *flat[:others])


class Assessment(NamedTuple):
    """What p makes of a whole batch."""

    targets: Targets
    policy_features: Tensor
    value_features: Tensor
    """Both [B, T + 1, F]."""
    lag_kl: Tensor
    explained_variance: Tensor
    signs: list[Tensor]
    """For the learning verdict: the largest value in units of the largest reward, and the shares
    of steps that have a reward and that a time limit cuts."""


class Passes:
    def __init__(
        self, settings: Settings, model: Model, *, bf16: bool, shares_batches: bool
    ) -> None:
        self._settings, self._model, self._length = settings, model, settings.unroll_steps
        self.encoding = Encoding(
            model, bf16=bf16, chunk_steps=settings.minibatch_steps, sizes_vary=shares_batches
        )
        self._replay = Replay(settings.replay, settings.batch_unrolls)
        self.reward_scale = RewardScale(model.policy_head.bias.device, len(settings.tasks))

    @torch.no_grad()
    def prepare(self, batch: Batch, generator: torch.Generator) -> Inputs:
        """Do all that has a varying shape or draws at random. Moves the observation statistics."""
        model, fresh = self._model, len(batch.rows.flags)
        self._replay.draw(fresh, generator, batch.final_steps.device)
        rows, observations = Rows.of(self._replay.extend("rows", batch.rows.arrays())), []
        if not self._settings.clip_rewards:
            self._recover_from_glitches(rows)
        for leaf, raw in zip(model.leaves, rows.observations, strict=True):
            if model.spaces.stacked_frames:
                raw = stack_frames(raw, rows.flags, model.spaces.stacked_frames)
            observations.append(leaf.arrange(raw.flatten(0, 1)))
            leaf.observe(observations[-1][: fresh * (self._length + 1)])
        steps, features = (
            batch.final_steps,
            self.encoding.of_any_number(model.arrange(batch.finals))[1],
        )
        values = torch.zeros_like(batch.rows.rewards)
        if model.memory is None:
            values = self._final_values(values, rows, steps, features)
            steps, features = steps[:0], features[:0]
        units = len(rows.flags) if model.memory else rows.flags.numel()
        orders = [torch.randperm(units, generator=generator) for _ in range(self._settings.epochs)]
        return Inputs(
            rows._replace(observations=observations),
            torch.stack(orders).to(steps.device, non_blocking=True),
            values, steps, features,
        )  # fmt: skip

    def assess(self, inputs: Inputs) -> Assessment:
        """One pass over the whole batch, and the targets from it. Moves the value statistics."""
        settings, head, rows = self._settings, self._model.value_head, inputs.rows
        policy, value, final_values = self._whole_batch(inputs)
        with torch.no_grad():
            outputs = self._model.policy_head(policy)[:, :-1].flatten(0, 1)
            log_p = self._model.distribution.score(outputs, *flat_actions(rows))[0].view_as(
                rows.flags
            )
            values = head.in_reward_units(value, tasks := row_tasks(rows))
            returns = estimate_returns(rows, log_p, values, final_values, settings)
            explained = self._follow(returns, rows)
            if settings.algo == "ppo" and not settings.clip_rewards:
                returns = returns._replace(advantages=self._at_running_scale(returns, rows))
            fresh = len(rows.flags) // (1 + settings.replay)
            lag_kl = divergences(returns.lag_log_ratios[:fresh]).mean()
            targets = scale_targets(returns, *head.scale(tasks), lag_kl, settings)
            rewards = rows.rewards.abs()
            signs = [
                (values.abs().max() / rewards.max()).nan_to_num(0, 0),
                (rewards > 0).float().mean(),
                (rows.flags & TRUNCATED > 0).float().mean(),
            ]  # fmt: skip
        return Assessment(targets, policy, value, lag_kl, explained, signs)

    def outputs_from(self, inputs: Inputs, assessment: Assessment) -> Outputs:
        """pi's outputs for every step, from the features of a pass that kept its gradients."""
        features = assessment.policy_features, assessment.value_features
        policy, value = (x[:, :-1].flatten(0, 1) for x in features)
        tasks = row_tasks(inputs.rows)
        tasks = None if tasks is None else tasks.expand(-1, self._length).flatten()
        return self._heads(policy, value, flat_actions(inputs.rows), tasks)

    def minibatch(self, inputs: Inputs, chosen: Tensor) -> tuple[Tensor, Outputs]:
        """The flat indices of the chosen steps or rows, and pi's outputs for them."""
        memory, length, rows, steps = self._model.memory, self._length, inputs.rows, chosen
        if memory is not None:
            steps = (chosen[:, None] * length + torch.arange(length, device=steps.device)).flatten()
        places = steps + (step_rows := steps // length)
        policy, value = self.encoding.at_once(
            [x.index_select(0, places) for x in rows.observations]
        )
        if memory is not None:
            hidden, _ = memory.unroll(
                policy.unflatten(0, (-1, length)), rows.state[chosen],
                rows.flags[chosen] & RESET > 0, policy[:0], chosen[:0],
            )  # fmt: skip
            policy = value = torch.cat([policy, hidden.flatten(0, 1)], -1)
        actions = [x.index_select(0, steps) for x in flat_actions(rows)]
        return steps, self._heads(policy, value, actions, row_tasks(rows, step_rows))

    def _heads(
        self, policy: Tensor, value: Tensor, actions: list[Tensor], tasks: Tensor | None
    ) -> Outputs:
        model = self._model
        scores = model.distribution.score(outputs := model.policy_head(policy), *actions)
        return Outputs(*scores, model.value_head(value, tasks), policy, outputs)

    def _recover_from_glitches(self, rows: Rows[Tensor]) -> None:
        """Restart the values of a task whose rewards can no longer add up to their size."""
        members = task_members(rows.tasks, len(self._settings.tasks)) if rows.tasks.numel() else 1
        sizes = (rows.rewards.abs()[None] * members).flatten(1)
        peak, head = self.reward_scale.observe(sizes), self._model.value_head
        horizon = 1 / max(1 - self._settings.gamma, 1e-3)
        absurd = (peak > 0) & (head.std + head.mean.abs() > peak * horizon)
        head.restart(absurd.view_as(head.std))
        self._replay.scale("final values", ~absurd.any())

    def _at_running_scale(self, returns: Returns, rows: Rows[Tensor]) -> Tensor:
        live, tasks = returns.live[None], row_tasks(rows)
        if tasks is not None:
            live = live * task_members(tasks, len(self._settings.tasks))
        mean, variance = moments(returns.advantages, live)
        spread = self.reward_scale.spread(variance, live.sum((1, 2)) > 0)
        spread = spread + 1e-6 * self._model.value_head.std
        if tasks is not None:
            mean, spread = mean[tasks], spread[tasks]
        return (returns.advantages - mean) / spread

    def _follow(self, returns: Returns, rows: Rows[Tensor]) -> Tensor:
        """Move each task's value statistics. Return the variance that the values explained."""
        live = returns.live
        if (tasks := row_tasks(rows)) is not None:
            live = live * task_members(tasks, len(self._settings.tasks))
        seen = live.sum((-2, -1)) > 0
        mean, variance = moments(returns.values, live)
        mean_error, error_variance = moments(returns.errors, live)
        shift = common_error(mean_error, rows.flags, self._settings.gamma)
        self._model.value_head.update(mean, variance, shift, seen)
        explained = (1 - error_variance / (variance + 1e-30)).clamp(min=-1)
        return (explained * seen).sum() / seen.sum()

    def _final_values(
        self, values: Tensor, rows: Rows[Tensor], steps: Tensor, features: Tensor
    ) -> Tensor:
        """Fill in the fresh rows' values, and add those that replayed rows had when fresh."""
        tasks = row_tasks(rows, steps // self._length)
        found = self._model.value_head.in_reward_units(features, tasks)
        values.view(-1).index_copy_(0, steps, found.detach())
        return self._replay.extend("final values", [values])[0]

    def _whole_batch(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Policy and value features [B, T + 1, F], and the final observations' values [B, T]."""
        model, flags, final_values = self._model, inputs.rows.flags, inputs.final_values
        encoded = self.encoding.in_chunks(inputs.rows.observations)
        policy, value = (x.unflatten(0, (len(flags), -1)) for x in encoded)
        if model.memory is None:
            return policy, value, final_values
        steps, finals = inputs.final_steps, inputs.final_features
        resets = torch.cat([flags & RESET > 0, flags.new_zeros(len(flags), 1) > 0], 1)
        hidden, final_hidden = model.memory.unroll(
            policy, inputs.rows.state, resets, finals, steps + steps // self._length
        )
        finals = torch.cat([finals, final_hidden], -1)
        final_values = self._final_values(final_values, inputs.rows, steps, finals)
        features = torch.cat([policy, hidden], -1)
        return features, features, final_values


def flat_actions(rows: Rows[Tensor]) -> list[Tensor]:
    """What `Distribution.score` takes, with a row for each step."""
    return [x.flatten(0, 1) for x in (rows.masks, rows.discrete, rows.continuous)]


def row_tasks(rows: Rows[Tensor], chosen: Tensor | None = None) -> Tensor | None:
    """The tasks [B, 1] of all rows, or [N] of the chosen ones. None if there is only one."""
    if not rows.tasks.shape[1]:
        return None
    return rows.tasks if chosen is None else rows.tasks[chosen, 0]
