"""The order of an update's passes and steps. The formulas are in `targets` and `losses`."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...protocol.config.resolved import Settings
from ..optim.optimiser import Optimiser
from .losses import Loss, a2c_loss, ppo_loss
from .passes import Assessment, Inputs, Passes
from .targets import Targets


class Statistics(NamedTuple):
    """The names are those of the metrics. The first five are means over the last epoch."""

    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    kl: Tensor
    grad_norm: Tensor
    lag_kl: Tensor
    explained_variance: Tensor


def ppo_update(
    inputs: Inputs, passes: Passes, optimiser: Optimiser, settings: Settings
) -> Statistics:
    with torch.no_grad():
        assessment = passes.assess(inputs)
    table = torch.stack(assessment.targets, 1)  # One lookup then serves a whole minibatch.
    minibatches = min(round(len(table) / settings.minibatch_steps), inputs.orders.shape[1])
    last_epoch = []
    for order in inputs.orders:
        last_epoch = []
        for chosen in order.tensor_split(minibatches):
            steps, outputs = passes.minibatch(inputs, chosen)
            loss = ppo_loss(Targets(*table.index_select(0, steps).unbind(1)), outputs, settings)
            last_epoch.append(_descend(loss, optimiser))
    return _statistics(last_epoch, assessment)


def a2c_update(
    inputs: Inputs, passes: Passes, optimiser: Optimiser, settings: Settings
) -> Statistics:
    """One step, so p is pi, and the pass for the targets serves the loss too."""
    assessment = passes.assess(inputs)
    loss = a2c_loss(assessment.targets, passes.outputs_from(inputs, assessment), settings)
    return _statistics([_descend(loss, optimiser)], assessment)


UPDATES = {"ppo": ppo_update, "a2c": a2c_update}


def _descend(loss: Loss, optimiser: Optimiser) -> Tensor:
    grad_norm = optimiser.step(loss.total)
    with torch.no_grad():
        return torch.stack([loss.policy_loss, loss.value_loss, loss.entropy, loss.kl, grad_norm])


def _statistics(steps: list[Tensor], assessment: Assessment) -> Statistics:
    means = torch.stack(steps).mean(0)
    return Statistics._make([*means, assessment.lag_kl, assessment.explained_variance])
