"""The whole policy as one torch module, from raw observations to the environment's actions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...policy.model import Model
from ...policy.networks.inputs import LeafInput
from ...protocol.spaces.actions import ActionDecoder, LeafRule
from ...protocol.spaces.space import Space

_FINEST_SIGNAL = 1e-4  # in standard deviations


class WholePolicy(nn.Module):
    def __init__(self, model: Model, agents: Sequence[int], *, sampled: bool) -> None:
        super().__init__()
        self.model, self.agents, spaces = model, agents, model.spaces
        self.rules = ActionDecoder(spaces.action).rules
        memory, self.has_value = model.memory is not None, not spaces.critic_leaves
        self.names_of_leaves = {
            index: _input_names(spaces.leaves[index], spaces.paths[index])
            for index in spaces.policy_leaves[: len(spaces.policy_observation.leaves)]
        }
        self.input_names = [name for names in self.names_of_leaves.values() for name in names]
        self.input_names += ["mask"] * spaces.mask_apart + ["state"] * memory
        self.input_names += ["reward"] * model.feedback.rewards + ["noise"] * sampled
        self.output_names = spaces.action.paths("action") + ["value"] * self.has_value
        self.output_names += ["next_state"] * memory

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model, named = self.model, dict(zip(self.input_names, inputs, strict=True))
        raw = {
            index: self._leaf(model.spaces.leaves[index], [named[name] for name in names])
            for index, names in self.names_of_leaves.items()
        }
        floats, state, values = model.completed(raw, self.agents), named.get("state", inputs[0]), []
        if model.feedback.rewards:
            state = model.feedback.paid(state, named["reward"])
        if self.has_value:
            outputs, *values, state = model.both(floats, state)
        else:
            outputs, state = model.act_on_floats(floats, state)
        distribution: Any = model.distribution
        mask = named.get("mask")
        if observed := [
            raw[i].reshape(raw[i].shape[0], -1)[:, -size:].float()
            for i, size in model.spaces.mask_sizes.items()
        ]:
            mask = torch.cat(observed, 1)
        logits, rest = outputs[:, : distribution.logits], outputs[:, distribution.logits :]
        if (noise := named.get("noise")) is None:
            means = distribution.greedy(rest)
        else:
            logits = logits + _as_gumbel(noise[:, : distribution.logits])
            means = distribution.from_noise(rest, noise[:, distribution.logits :])
        choices = distribution.most_likely(logits, mask) if distribution.counts else means
        if size := model.feedback.size:
            last = model.feedback(choices, means, torch.ones_like(state[:, 0]))
            state = torch.cat([state[:, :-size], last], 1)
        actions = []
        for rule in self.rules:
            if rule.leaf.kind == "box":
                dtype = torch.float64 if _needs_float64(rule) else torch.float32
                numbers = rule.scale, rule.offset, rule.low, rule.high
                scale, offset, low, high = (torch.tensor(x, dtype=dtype) for x in numbers)
                part = (
                    (means[:, rule.columns].to(dtype) * scale + offset).maximum(low).minimum(high)
                )
                part = part if rule.leaf.dtype.startswith("float") else part.round()
            else:
                part = choices[:, rule.columns] + torch.from_numpy(rule.offset)
            actions.append(part.to(getattr(torch, rule.leaf.dtype)).reshape(-1, *rule.leaf.shape))
        results = *actions, *values
        return (*results, state) if model.memory is not None else results

    def _leaf(self, leaf: Space, parts: list[Tensor]) -> Tensor:
        if leaf.feature is None:
            return parts[0]
        dtype, present = getattr(torch, leaf.dtype), parts[-1][..., None]
        columns = [(x.flatten(2) if x.ndim > 2 else x[..., None]).to(dtype) for x in parts]
        rows = torch.where(present, torch.cat(columns, 2), 0)
        # A row of padding gives a maximum something to work on when there is no entity.
        return nn.functional.pad(rows, (0, 0, 0, 1)) if self.model.built_in else rows


def _as_gumbel(normal: Tensor) -> Tensor:
    """The largest of some logits plus such numbers is a sample from their softmax."""
    even = (0.5 + 0.5 * (normal / math.sqrt(2)).erf()).clamp(1e-7, 1 - 1e-7)
    return -(-even.log()).log()


def _input_names(leaf: Space, path: str) -> list[str]:
    """A sequence has an input for each of its features, and one that says which rows count."""
    if leaf.feature is None:
        return [path]
    return [*leaf.feature.paths(path), "present" + path.removeprefix("observation")]


def _needs_float64(rule: LeafRule) -> bool:
    """Some runtimes lack float64, so it is used only where the action's own type needs it."""
    if rule.leaf.dtype.startswith("float"):
        return np.dtype(rule.leaf.dtype).itemsize > 4
    bounds = np.abs([rule.low, rule.high])
    return bool((bounds[np.isfinite(bounds)] > 2**24).any())


def input_type(source: LeafInput) -> str:
    """float32 serves for float64, unless it would blur a small signal on a large offset."""
    if source.leaf.dtype != "float64":
        return source.leaf.dtype
    if normaliser := source.normaliser:
        sizes = (normaliser.origin.abs() + normaliser.mean.abs()) * normaliser.scale
        return "float64" if sizes.max() * torch.finfo().eps > _FINEST_SIGNAL else "float32"
    return "float32"


def with_declared_inputs(model: Model) -> Model:
    """Round each origin to float32 where the model's input has no more digits than that."""
    for source in model.leaves:
        if (normaliser := source.normaliser) and np.can_cast(input_type(source), np.float32):
            rounded = normaliser.origin.float()
            normaliser.mean.add_(normaliser.origin - rounded.double())
            normaliser.origin = rounded
    return model
