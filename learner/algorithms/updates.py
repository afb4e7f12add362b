"""The order of an update's passes and steps. The formulas are in `targets` and `losses`."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...protocol.config.resolved import Settings
from ..optim.optimiser import Optimiser
from .losses import Loss
from .mlp import MlpEpochs
from .objective import Objective
from .passes import Assessment, Inputs, Passes
from .targets import Targets


class Statistics(NamedTuple):
    """The names are those of the metrics. The first six are means over the last epoch."""

    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    kl: Tensor
    extra_loss: Tensor
    grad_norm: Tensor
    lag_kl: Tensor
    explained_variance: Tensor
    value_size: Tensor
    reward_share: Tensor
    cut_share: Tensor


def ppo_update(
    inputs: Inputs, passes: Passes, objective: Objective, optimiser: Optimiser, settings: Settings
) -> Statistics:
    with torch.no_grad():
        assessment = passes.assess(inputs)
    table = torch.stack(assessment.targets, 1)  # One lookup then serves a whole minibatch.
    last_epoch = []
    for order in inputs.orders:
        last_epoch = []
        for chosen in order.tensor_split(_minibatches(inputs, settings)):
            steps, outputs = passes.minibatch(inputs, chosen)
            targets = Targets(*table.index_select(0, steps).unbind(1))
            last_epoch.append(_descend(objective(inputs, steps, targets, outputs), optimiser))
    return _statistics(last_epoch, assessment)


@torch.no_grad()
def mlp_update(
    inputs: Inputs, passes: Passes, epochs: MlpEpochs, entropy_weight: float, settings: Settings
) -> Statistics:
    """The same update, for a network and a loss that suit `mlp`."""
    assessment = passes.assess(inputs)
    means = epochs(inputs, assessment.targets, _minibatches(inputs, settings), entropy_weight)
    return _statistics([means], assessment)


def a2c_update(
    inputs: Inputs, passes: Passes, objective: Objective, optimiser: Optimiser, settings: Settings
) -> Statistics:
    """One step, so p is pi, and the pass for the targets serves the loss too."""
    assessment = passes.assess(inputs)
    steps = torch.arange(inputs.rows.flags.numel(), device=inputs.rows.flags.device)
    loss = objective(inputs, steps, assessment.targets, passes.outputs_from(inputs, assessment))
    return _statistics([_descend(loss, optimiser)], assessment)


UPDATES = {"ppo": ppo_update, "a2c": a2c_update}


def _minibatches(inputs: Inputs, settings: Settings) -> int:
    count = round(inputs.rows.flags.numel() / settings.minibatch_steps)
    return min(count or 1, inputs.orders.shape[1])


def _descend(loss: Loss, optimiser: Optimiser) -> Tensor:
    grad_norm = optimiser.step(loss.total)
    with torch.no_grad():
        return torch.stack([part for part in (*loss[1:], grad_norm) if part is not None])


def _statistics(steps: list[Tensor], assessment: Assessment) -> Statistics:
    means = torch.stack(steps).mean(0)
    return Statistics._make(
        [*means, assessment.lag_kl, assessment.explained_variance, *assessment.signs]
    )
