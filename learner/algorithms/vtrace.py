"""V-trace advantages and value targets."""

from torch import Tensor


def vtrace(
    *,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    ends: Tensor,
    log_ratios: Tensor,
    gamma: float,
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
    carry, reach = gamma * gae_lambda * rho[:, 1:] * ~ends[:, :-1], 1
    # Each round doubles the steps that A[t] sums. carry[t] leads from t to t + reach.
    while reach < rewards.shape[1]:
        advantages[:, :-reach] += carry * advantages[:, reach:]
        carry, reach = carry[:, :-reach] * carry[:, reach:], 2 * reach
    return advantages, values + rho * advantages
