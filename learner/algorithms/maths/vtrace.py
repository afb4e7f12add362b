"""V-trace (Espeholt et al. 2018, arXiv 1802.01561, eq. 1), and the maths that goes with it."""

import math
from collections.abc import Callable

from torch import Tensor

Trace = Callable[[float], tuple[Tensor, Tensor]]
"""From a lambda to advantages and value targets [B, T]."""


def vtrace(
    *,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    ends: Tensor,
    log_ratios: Tensor,
    gamma: float | Tensor,
    gae_lambda: float,
) -> tuple[Tensor, Tensor]:
    """Return advantages A and value targets V + rho * A. Every tensor is [B, T].

    next_values: the value of what follows each step, which is 0 at a termination and that of the
    final observation at a time limit. ends: true where a step is its episode's last.
    log_ratios: log(p / mu), the learner's policy over the one that acted; rho = min(1, p / mu).

    A[t] = delta[t] + gamma * lambda * rho[t + 1] * A[t + 1], cut at each end.
    """
    shapes = [list(x.shape) for x in (rewards, values, next_values, ends, log_ratios)]
    if rewards.ndim != 2 or any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"V-trace takes five tensors of one shape [B, T]; got {shapes}")
    rho = log_ratios.clamp(max=0).exp()
    advantages = rewards + gamma * next_values - values
    onward = gamma[:, :-1] if isinstance(gamma, Tensor) else gamma
    carry, reach = onward * gae_lambda * rho[:, 1:] * ~ends[:, :-1], 1
    # Each round doubles the steps that A[t] sums. carry[t] leads from t to t + reach.
    while reach < rewards.shape[1]:
        advantages[:, :-reach] += carry * advantages[:, reach:]
        carry, reach = carry[:, :-reach] * carry[:, reach:], 2 * reach
    return advantages, values + rho * advantages


def importance_weights(log_ratios: Tensor, cap: float) -> Tensor:
    """min(cap, p / mu), from log(p / mu)."""
    return log_ratios.clamp(max=math.log(cap)).exp()


def divergences(log_ratios: Tensor) -> Tensor:
    """From log(new / old) at actions drawn from old: terms >= 0 whose mean is KL(old, new)."""
    return log_ratios.clamp(max=20).expm1() - log_ratios


def moments(x: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of x [B, T] where `live` [..., B, T] is 1 and not 0."""
    count = live.sum((-2, -1)).clamp(min=1)
    mean = (x * live).sum((-2, -1)) / count
    return mean, ((x - mean[..., None, None]).square() * live).sum((-2, -1)) / count
