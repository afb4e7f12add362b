"""The values' common level, solved for before each batch is judged.

With a long horizon the level takes many updates to settle. Until then every step seems better, or
worse, than expected. A trace sums that error, so that an advantage partly says how far its
step is from the end of the unroll, and a termination costs too little or too much.
"""

import torch
from torch import Tensor

from ...data.passes import Prediction
from ...data.unrolls import Unrolls

_LEAST_LEAK = 1e-3  # With no discount and no termination, any level would fit.


@torch.no_grad()
def levelled(
    unrolls: Unrolls, prediction: Prediction, rewards: Tensor, discounts: Tensor | float
) -> Prediction:
    """Raise each task's values, in the model too, until its mean one-step error is 0."""
    goes_on, tasks = ~unrolls.terminated, unrolls.tasks()
    weights = unrolls.live_by_task() * (prediction.log_probs - unrolls.log_probs).clamp(max=0).exp()
    errors = rewards + discounts * prediction.next_values - prediction.values
    leaks = (1 - discounts * goes_on).clamp(min=_LEAST_LEAK)  # An error falls by this times a rise.
    rises = ((weights * errors).sum((1, 2)) / (weights * leaks).sum((1, 2))).nan_to_num(0, 0, 0)
    unrolls.model.value_head.raise_by(rises)
    rise = rises if tasks is None else rises[tasks]
    return prediction._replace(
        values=prediction.values + rise, next_values=prediction.next_values + rise * goes_on
    )
