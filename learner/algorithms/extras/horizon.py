"""A discount that looks no further ahead than a time limit lets any episode go.

A policy that cannot tell the time meets the limit as if by chance, at a rate of 1 / T for episodes
of T steps. Discounting by that chance comes closest to the episode's return, and a longer horizon
adds only the values' errors. A policy that can tell the time may have to wait for a reward at the
very end, so it keeps `gamma`.
"""

import torch
from torch import Tensor, nn

from ....config.resolved import Settings
from ....policy.model import Model
from ....policy.networks.inputs import LeafInput
from ....protocol.wire.unroll import ENDED, TIMED_OUT
from ...data.batch import Batch

_LEAST_GAMMA = 0.95
_REMEMBERED_STEPS = 1000  # of each environment, for the rate of time limits
_ENDINGS_COMPARED = 64  # Only the first count, since a trained policy ends its episodes alike.
# By chance, about one in twenty successive endings lie within this many standard deviations.
_NEAR, _SHARE_NEAR_FOR_A_CLOCK = 0.1, 0.25


class Horizon(nn.Module):
    """An element of the observation is taken for a clock if time limits come at one value of it."""

    gamma: Tensor
    totals: Tensor
    """The recent numbers of time limits and of steps."""
    compared: Tensor
    near: Tensor
    """For each element, in how many of the compared pairs of endings it was nearly the same."""

    def __init__(self, settings: Settings, model: Model) -> None:
        super().__init__()
        self._most, self._leaves = (
            settings.gamma,
            model.leaves[: len(model.spaces.observation.leaves)],
        )
        self.register_buffer("gamma", torch.tensor(settings.gamma))
        self.register_buffer("totals", torch.zeros(2))
        self.register_buffer("compared", torch.zeros(()))
        self.register_buffer("near", torch.zeros(model.input_size))

    @torch.no_grad()
    def follow(self, batch: Batch) -> None:
        """Move `gamma`. The observation statistics must already cover the batch."""
        endings, flags = len(batch.final_steps), batch.rows.flags
        # An episode that pronk has cut is not listed. It ends at any time, and would hide a clock.
        limits = int((batch.episodes[:, ENDED] == TIMED_OUT).sum())
        self.totals.mul_(1 - min(0.1, flags.shape[1] / _REMEMBERED_STEPS))
        self.totals[0] += limits
        self.totals[1] += flags.numel()
        if 1 < endings <= limits:
            near = torch.cat([*map(self._pairs_near, self._leaves, batch.finals)])
            counts = self.compared < _ENDINGS_COMPARED
            self.near.add_(near * counts)
            self.compared.add_(min(endings - 1, _ENDINGS_COMPARED) * counts)
        timeless = self.near.max() < _SHARE_NEAR_FOR_A_CLOCK * self.compared
        cut = self.totals[0] / self.totals[1] * (timeless & (self.compared >= _ENDINGS_COMPARED))
        self.gamma.copy_((1 - cut).clamp(min=_LEAST_GAMMA).clamp(max=self._most))

    @staticmethod
    def _pairs_near(leaf: LeafInput, finals: Tensor) -> Tensor:
        assert leaf.normaliser is not None
        floats = leaf(leaf.arrange(finals[: _ENDINGS_COMPARED + 1]))
        return (floats.diff(dim=0).abs() < _NEAR).sum(0) * ~leaf.normaliser.asleep
