"""The network's passes over unrolls: over all of them for targets, and over minibatches."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.model import Model
from ...protocol.wire.unroll import RESET, Rows
from ..device.encoding import Encoding
from .batch import Batch
from .frames import stack_frames
from .replay import Replay
from .rewards import RewardScale
from .unrolls import Unrolls, joined_actions


class Prediction(NamedTuple):
    """What the network makes of B whole unrolls of T steps."""

    log_probs: Tensor
    """[B, T]: of the actions taken, under the present policy."""
    values: Tensor
    """[B, T], in the rewards' units, as are the next values."""
    next_values: Tensor
    """[B, T]: 0 after a termination, and the final observation's value after a time limit."""
    policy_features: Tensor
    """[B, T + 1, F]: what the policy's head reads, also for the observation after the unroll."""
    critic_features: Tensor
    """[B, T + 1, F]: what the value head reads."""


@dataclass(frozen=True)
class Minibatch:
    """N steps of a batch, and what the network gives for them now, with gradients."""

    unrolls: Unrolls
    """The batch that the steps come from."""
    steps: Tensor
    """[N]: their flat indices, so that `x.flatten()[steps]` picks them from any x [B, T]."""
    log_probs: Tensor
    """[N]: of the actions taken."""
    entropies: Tensor
    """[N]: of the policy at each step."""
    normalised_values: Tensor
    """[N]: the values, in the units of `Estimates.value_targets`."""
    features: Tensor
    """[N, F]: the input of the policy's head."""
    outputs: Tensor
    """[N, outputs]: the output of the policy's head, which has any logits first."""
    advantages: Tensor | None = None
    """[N], without gradients. It is set only for an extra loss."""

    @property
    def values(self) -> Tensor:
        """[N]: the values, in the rewards' units."""
        mean, std = self.unrolls.model.value_head.scale(self.unrolls.tasks(self._unroll_of_step))
        return self.normalised_values * std + mean

    @property
    def observations(self) -> Any:
        """Raw tensors [N, ...], in the observation's own tree."""
        model, places = self.unrolls.model, self.steps + self._unroll_of_step
        leaves = zip(model.leaves, self.unrolls.rows.observations, strict=True)
        return model.spaces.observation.assemble(leaf.raw(x[places]) for leaf, x in leaves)

    @property
    def masks(self) -> Tensor | None:
        """[N, options]: true for each legal choice. None if the environment has no masks."""
        return self._taken[0].bool() if self.unrolls.model.spaces.masked else None

    @property
    def actions(self) -> Any:
        """The actions taken [N, ...], in the form of `Unrolls.actions`."""
        return joined_actions(*self._taken[1:])

    @cached_property
    def distribution(self) -> Any:
        """A torch distribution of batch shape [N], or a pair for choices and numbers."""
        parts = self.unrolls.model.distribution.as_torch(self.outputs, self._taken[0])
        return tuple(parts) if len(parts) > 1 else parts[0]

    @cached_property
    def _taken(self) -> list[Tensor]:
        return [x[self.steps] for x in self.unrolls.flat_actions()]

    @property
    def _unroll_of_step(self) -> Tensor:
        return self.steps // self.unrolls.rewards.shape[1]


class Passes:
    def __init__(self, settings: Settings, model: Model) -> None:
        self._model, self.encoding = model, Encoding(settings, model)
        self.reward_scale = RewardScale(model.device, len(settings.tasks))
        self.resize(settings)

    def resize(self, settings: Settings) -> None:
        self._settings, self._length = settings, settings.unroll_steps
        self._replay = Replay(settings.replay, settings.batch_unrolls)

    @torch.no_grad()
    def prepare(self, batch: Batch, generator: torch.Generator, *, observe: bool = True) -> Unrolls:
        """Do all that has a varying shape or draws at random, and move the inputs' statistics."""
        model, fresh, steps = self._model, len(batch.rows.flags), batch.final_steps
        self._replay.draw(fresh, generator, steps.device)
        rows, observations = Rows.of(self._replay.extend("rows", batch.rows.arrays())), []
        for leaf, raw in zip(model.leaves, rows.observations, strict=True):
            if model.spaces.stacked_frames:
                raw = stack_frames(raw, rows.flags, model.spaces.stacked_frames)
            observations.append(leaf.arrange(raw.flatten(0, 1)))
            if observe:
                leaf.observe(observations[-1][: fresh * (self._length + 1)])
        filled = _filled_up(fresh, self._settings.batch_unrolls) if model.fixed_shapes else fresh
        units = len(rows.flags) * filled // fresh * (1 if model.memory else self._length)
        orders = [torch.randperm(units, generator=generator) for _ in range(self._settings.epochs)]
        finals, keep_finals = model.arrange(batch.finals), "algo" in self._settings.own_parts
        unrolls = Unrolls(
            model,
            rows._replace(observations=observations),
            torch.stack(orders).to(steps.device, non_blocking=True),
            torch.zeros_like(batch.rows.rewards),
            torch.zeros_like(rows.rewards),
            model.feedback(rows.discrete, rows.continuous, rows.rewards),
            self._at_their_steps(finals, steps, fresh) if keep_finals else [],
        )
        if not self._settings.clip_rewards:
            self._recover_from_glitches(unrolls)
        if len(steps):
            values = self._final_values(unrolls, finals, steps)
            unrolls.final_values.view(-1).index_copy_(0, steps, values)
        # Replayed unrolls keep the final values that they had when they were new.
        [values] = self._replay.extend("final values", [unrolls.final_values])
        unrolls = dataclasses.replace(unrolls, final_values=values)
        if filled == fresh:
            return unrolls
        # The batch is padded with repeated unrolls, since empty ones would bias every mean.
        own = torch.arange(filled, device=steps.device) % fresh
        starts = torch.arange(0, len(rows.flags), fresh, device=steps.device)
        return unrolls.of_rows((starts[:, None] + own).flatten())

    @torch.no_grad()
    def latest_outputs(self, batch: Batch) -> Tensor:
        """The outputs of the policy's head for one step of each unroll."""
        model, rows = self._model, batch.rows
        depth = model.spaces.stacked_frames
        firsts = model.arrange([x[:, :depth] if depth else x[:, 0] for x in rows.observations])
        return model.act(firsts, rows.state)[0]

    def predict(self, unrolls: Unrolls) -> Prediction:
        model, rows = self._model, unrolls.rows
        encoded = self.encoding.in_chunks(rows.observations)
        policy, critic = (x.unflatten(0, (len(rows.flags), -1)) for x in encoded)
        if model.memory is not None:
            inputs = model.memory_inputs(policy, rows.state, unrolls.feedback, _resets(rows.flags))
            recalled = model.memory.unroll(*inputs)
            policy, critic = model.beside(policy, critic, recalled)
        with torch.no_grad():
            outputs = model.policy_head(policy)[:, :-1].flatten(0, 1)
            log_probs = model.distribution.score(outputs, *unrolls.flat_actions())[0]
            values = self._values(unrolls, critic)
        return Prediction(log_probs.view_as(rows.flags), *values, policy, critic)

    def whole(self, unrolls: Unrolls, prediction: Prediction) -> Minibatch:
        """All steps as one minibatch, from the features of a pass that kept its gradients."""
        policy, critic = (x[:, :-1].flatten(0, 1) for x in prediction[-2:])
        return self._heads(unrolls, torch.arange(len(policy), device=policy.device), policy, critic)

    def minibatch(self, unrolls: Unrolls, chosen: Tensor) -> Minibatch:
        """For the chosen steps, or with a memory the chosen unrolls."""
        memory, length, rows, steps = self._model.memory, self._length, unrolls.rows, chosen
        if memory is not None:
            steps = (chosen[:, None] * length + torch.arange(length, device=steps.device)).flatten()
        places = steps + steps // length
        policy, critic = self.encoding.at_once(
            [x.index_select(0, places) for x in rows.observations]
        )
        if memory is not None:
            course = rows.state[chosen], unrolls.feedback[chosen], rows.flags[chosen] & RESET > 0
            inputs = self._model.memory_inputs(policy.unflatten(0, (-1, length)), *course)
            recalled = memory.unroll(*inputs)
            policy, critic = self._model.beside(policy, critic, recalled.flatten(0, 1))
        return self._heads(unrolls, steps, policy, critic)

    def _values(self, unrolls: Unrolls, critic: Tensor) -> tuple[Tensor, Tensor]:
        """The values and the next values [B, T], from the critic's features [B, T + 1, F]."""
        values = self._model.value_head.in_reward_units(critic, unrolls.tasks())
        next_values = torch.where(unrolls.truncated, unrolls.final_values, values[:, 1:])
        return values[:, :-1], next_values.masked_fill(unrolls.terminated, 0)

    def _heads(self, unrolls: Unrolls, steps: Tensor, policy: Tensor, critic: Tensor) -> Minibatch:
        model, actions = self._model, (x.index_select(0, steps) for x in unrolls.flat_actions())
        log_probs, entropies = model.distribution.score(out := model.policy_head(policy), *actions)
        values = model.value_head(critic, unrolls.tasks(steps // self._length))
        return Minibatch(unrolls, steps, log_probs, entropies, values, policy, out)

    def _final_values(self, unrolls: Unrolls, finals: list[Tensor], steps: Tensor) -> Tensor:
        """The values [M] of the final observations that followed the flat `steps` [M]."""
        model, rows, whose = self._model, unrolls.rows, steps // self._length
        policy, critic = self.encoding.of_any_number(finals)
        if model.memory is not None:
            # The memory runs over each one's own unroll, or over all new ones if those are fewer.
            each = torch.arange(min(len(steps), len(unrolls.final_values)), device=steps.device)
            chosen, places = (whose, each) if len(each) == len(steps) else (each, whose)
            seen = [
                x.unflatten(0, (-1, self._length + 1))[chosen].flatten(0, 1)
                for x in rows.observations
            ]
            features = self.encoding.of_any_number(seen)[0].unflatten(0, (len(chosen), -1))
            course = rows.state[chosen], unrolls.feedback[chosen], _resets(rows.flags[chosen])
            recalled = model.memory.at_finals(
                *model.memory_inputs(features, *course),
                torch.cat([model.without_keys(policy), unrolls.feedback.flatten(0, 1)[steps]], 1),
                places * (self._length + 1) + steps % self._length,
            )
            critic = model.beside(policy, critic, recalled)[1]
        return model.value_head.in_reward_units(critic, unrolls.tasks(whose))

    def _at_their_steps(self, finals: list[Tensor], steps: Tensor, fresh: int) -> list[Tensor]:
        dense = [x.new_zeros(fresh, self._length, *x.shape[1:]) for x in finals]
        for table, leaf in zip(dense, finals, strict=True):
            table.flatten(0, 1).index_copy_(0, steps, leaf)
        return [x.flatten(0, 1) for x in self._replay.extend("finals", dense)]

    def _recover_from_glitches(self, unrolls: Unrolls) -> None:
        """Restart the values of a task whose rewards can no longer add up to their size."""
        sizes = (unrolls.rewards.abs() * unrolls.live_by_task()).flatten(1)
        peak, head = self.reward_scale.observe(sizes), self._model.value_head
        # Only values that PopArt has normalised, which counts their batches, are restarted.
        horizon = 1 / max(1 - self._settings.gamma, 1e-3)
        absurd = (peak > 0) & (head.batches > 1) & (head.std + head.mean.abs() > peak * horizon)
        head.restart(absurd.view_as(head.std))
        self._replay.scale("final values", ~absurd.any())


def _resets(flags: Tensor) -> Tensor:
    """[B, T + 1]: true where a memory is cleared after the step, from the flags [B, T]."""
    return torch.cat([flags & RESET, flags.new_zeros(len(flags), 1)], 1) > 0


def _filled_up(rows: int, whole: int) -> int:
    """The next of four sizes in each doubling, but no more than a `whole` batch."""
    return max(rows, min(whole, rows + -rows % (1 << rows.bit_length() >> 3 or 1)))
