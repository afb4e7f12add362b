"""The whole loss of a run: the algorithm's, with the weights in force, and the user's own term."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...policy.model import Model
from ...protocol.config.resolved import Settings
from ...protocol.errors import ConfigError
from ...protocol.system.imports import import_callable
from .losses import Loss, Outputs, Weight, a2c_loss, ppo_loss
from .passes import Inputs, flat_actions, row_tasks
from .targets import Targets


@dataclass(frozen=True)
class Minibatch:
    """What an `extra_loss` gets. Every tensor has a row for each step; see docs/steering.md."""

    observations: Any
    masks: Tensor | None
    actions: Any
    advantages: Tensor
    log_probs: Tensor
    values: Tensor
    distribution: Any
    features: Tensor


class Objective:
    def __init__(self, settings: Settings, model: Model) -> None:
        self._settings, self._model = settings, model
        self._loss = ppo_loss if settings.algo == "ppo" else a2c_loss
        self._extra = import_callable(settings.extra_loss) if settings.extra_loss else None
        self._zero = torch.zeros((), device=model.policy_head.bias.device)
        self.entropy_weight: Weight = settings.entropy_weight

    def __call__(self, inputs: Inputs, steps: Tensor, targets: Targets, outputs: Outputs) -> Loss:
        """`steps` holds the flat indices in the batch that the targets and outputs are for."""
        loss = self._loss(targets, outputs, self._settings, self.entropy_weight)
        if self._extra is None:
            return loss._replace(extra_loss=self._zero)
        term = self._extra(self._minibatch(inputs, steps, targets, outputs))
        if not (isinstance(term, int | float) or (isinstance(term, Tensor) and term.numel() == 1)):
            got = f"shape {list(term.shape)}" if isinstance(term, Tensor) else f"{term!r:.60}"
            raise ConfigError(
                f"extra_loss {self._settings.extra_loss} returned {got}. Return one number, "
                "such as a tensor's mean()."
            )
        extra = torch.as_tensor(term).reshape(()).to(self._zero)
        return loss._replace(total=loss.total + extra, extra_loss=extra)

    def _minibatch(
        self, inputs: Inputs, steps: Tensor, targets: Targets, outputs: Outputs
    ) -> Minibatch:
        assert outputs.features is not None and outputs.distribution is not None
        model, spaces = self._model, self._model.spaces
        rows = steps // self._settings.unroll_steps
        leaves = zip(model.leaves, inputs.rows.observations, strict=True)
        masks, discrete, continuous = (x[steps] for x in flat_actions(inputs.rows))
        parts = model.distribution.as_torch(outputs.distribution, masks)
        actions = [x for x in (discrete.long().squeeze(1), continuous) if x.numel()]
        mean, std = model.value_head.scale(row_tasks(inputs.rows, rows))
        return Minibatch(
            spaces.observation.assemble(leaf.raw(x[steps + rows]) for leaf, x in leaves),
            masks.bool() if spaces.masked else None,
            tuple(actions) if len(actions) > 1 else actions[0],
            targets.weighted_advantages, outputs.log_probs, outputs.values * std + mean,
            tuple(parts) if len(parts) > 1 else parts[0], outputs.features,
        )  # fmt: skip
