"""Prices on costs, which move until each cost's mean over episodes sits just under its limit.

These are Lagrange multipliers, taken off the rewards (Tessler et al. 2019, arXiv 1805.11074). A
multiplier that only sums its errors swings around the limit, so each also follows its present error
and that error's rise (Stooke et al. 2020, arXiv 2007.03964).
"""

import math

import torch
from torch import Tensor, nn

from ....config.resolved import Settings
from ...budget import Budget
from ...data.unrolls import Unrolls
from ..maths.vtrace import moments

# The summed gain is for each batch. A run with few batches needs more, to get there in time.
_SUMMED_GAINS, _GAIN_OF_A_RUN = (0.09, 0.25), 4.5
_PRESENT_GAIN, _RISE_GAIN = 1.5, 4.0
_MOST_KICK = 1.5  # One costly batch would otherwise raise a price a thousandfold.
_QUICK, _SLOW = 0.5, 0.1  # the rates of two running means of the cost
_HIGHEST = 7.0  # A cost then outweighs the rewards 500 times.


class Limits(nn.Module):
    """Each tensor has an element for each cost. Errors are shares, and prices are in units of the
    rewards' size over the cost's, so no unit matters."""

    prices: Tensor
    summed: Tensor
    means: Tensor
    """The quick and the slow mean of the cost of an episode."""
    sizes: Tensor
    """The largest root mean square that a batch has had, first of the rewards."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        count, share = len(settings.limit), settings.batch_steps / (settings.steps or math.inf)
        self._gain = min(max(_SUMMED_GAINS[0], _GAIN_OF_A_RUN * share), _SUMMED_GAINS[1])
        self.register_buffer("prices", torch.zeros(count))
        self.register_buffer("summed", torch.zeros(count))
        self.register_buffer("means", torch.zeros(2, count))
        self.register_buffer("sizes", torch.zeros(1 + count))

    @torch.no_grad()
    def follow(self, unrolls: Unrolls, rewards: Tensor, fresh: int, budget: Budget) -> None:
        """Call before each update. The first `fresh` unrolls are new ones."""
        amounts = torch.cat([rewards[None], unrolls.costs.movedim(-1, 0)])[:, :fresh].double()
        mean, variance = moments(amounts, unrolls.live[:fresh].expand_as(amounts))
        self.sizes.copy_(self.sizes.maximum((variance + mean.square()).sqrt()))
        if not budget.episode_steps:
            return
        # Whole episodes would show the cost only long after the policy that caused it.
        now = (mean[1:] * budget.episode_steps).float()
        quick, slow = self.means.copy_(torch.where(self.means[1] == 0, now, self.means))
        quick.lerp_(now, _QUICK)
        slow.lerp_(now, _SLOW)
        aims = torch.stack([now.new_full((), aim) for aim in budget.cost_aims])
        gaps = torch.stack([quick - aims, now - quick])
        error, rise = (2 * gaps / (slow.abs() + aims.abs())).nan_to_num(0, 0, 0)
        self.summed.add_(error, alpha=self._gain).clamp_(0, _HIGHEST)
        kick = (_PRESENT_GAIN * error + _RISE_GAIN * rise).clamp(max=_MOST_KICK)
        # sinh is a straight line near 0, from which a price returns quickly, and then multiplies.
        level = (self.summed + kick).clamp(0, _HIGHEST).sinh()
        unit = torch.where(self.sizes[0] > 0, self.sizes[0], 1.0) / self.sizes[1:]
        self.prices.copy_((level * unit).nan_to_num(0, 0, 0))
