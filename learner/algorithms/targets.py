"""From a batch and p's view of it to what the losses aim at. Nothing here has state."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...protocol.config.resolved import Settings
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED, Rows
from .vtrace import vtrace

PPO_WEIGHT_CAP = 4.0
A2C_WEIGHT_CAP = 1.0
_LONG_HORIZON, _MOST_CUTS_PER_HORIZON = 60, 4
_HARMLESS_LAG_KL, _MOST_LAG_PENALTY = 0.03, 2.0


class Returns(NamedTuple):
    """V-trace's estimates for each step [B, T], in the rewards' units."""

    log_p: Tensor
    lag_log_ratios: Tensor
    """log(p / mu)"""
    advantages: Tensor
    values: Tensor
    errors: Tensor
    """How far those lie above p's own values."""
    live: Tensor
    """0 for a filler step, and else 1."""


class Targets(NamedTuple):
    """What the losses need for each of N steps."""

    log_p: Tensor
    lag_log_ratios: Tensor
    weighted_advantages: Tensor
    normalised_values: Tensor
    live: Tensor
    lag_penalty_weights: Tensor


def estimate_returns(
    rows: Rows[Tensor], log_p: Tensor, values: Tensor, final_values: Tensor, settings: Settings
) -> Returns:
    """log_p: [B, T]. values: [B, T + 1]. final_values: [B, T], read where a step is TRUNCATED."""
    flags, log_ratios = rows.flags, log_p - rows.log_probs
    next_values = torch.where(flags & TRUNCATED > 0, final_values, values[:, 1:])
    advantages, targets = vtrace(
        rewards=rows.rewards.clamp(-1, 1) if settings.clip_rewards else rows.rewards,
        values=values[:, :-1],
        next_values=next_values.masked_fill(flags & TERMINATED > 0, 0),
        ends=flags & (TERMINATED | RESET) > 0,
        log_ratios=log_ratios,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
    )
    live = (flags & FILLER == 0).float()
    return Returns(log_p, log_ratios, advantages, targets, targets - values[:, :-1], live)


def scale_targets(
    returns: Returns, value_mean: Tensor, value_std: Tensor, lag_kl: Tensor, settings: Settings
) -> Targets:
    """Bring the estimates to the scale of the losses, and weigh them by p / mu.

    The values' mean and standard deviation are scalars, or with several tasks each row's [B, 1].
    """
    advantages, live = returns.advantages, returns.live
    if settings.algo == "ppo" and not settings.clip_rewards:
        cap = PPO_WEIGHT_CAP  # These advantages are at their running scale already.
    elif settings.algo == "ppo":
        least = 1e-6 * value_std
        if value_std.ndim:  # Or one task's large rewards would drown another's small ones.
            advantages, least = advantages / value_std, 1e-6
        mean, variance = moments(advantages, live)
        advantages, cap = (advantages - mean) / (variance.sqrt() + least), PPO_WEIGHT_CAP
    else:
        advantages, cap = advantages / value_std, A2C_WEIGHT_CAP
    weighted = advantages * importance_weights(returns.lag_log_ratios, cap) * live
    values = (returns.values - value_mean) / value_std
    penalty = (0.5 * (lag_kl / _HARMLESS_LAG_KL - 1)).clamp(0, _MOST_LAG_PENALTY) * live
    columns = returns.log_p, returns.lag_log_ratios, weighted, values, live, penalty
    return Targets(*(column.flatten() for column in columns))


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


def common_error(mean_error: Tensor, flags: Tensor, gamma: float) -> Tensor:
    """What may go straight into the values' bias: nothing, if time limits dominate a long horizon.

    Most of a value then rests on final observations, which no target ever checks. Rushed to such
    a size, the values' errors dwarf the rewards, and the policy follows the errors.
    """
    if 1 - gamma >= 1 / _LONG_HORIZON:
        return mean_error
    cuts_per_step = (flags & TRUNCATED > 0).float().mean()
    return mean_error * (cuts_per_step <= _MOST_CUTS_PER_HORIZON * (1 - gamma))
