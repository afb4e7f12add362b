"""Whether training has changed what a task pays, which decides how much novelty it gets."""

import torch
from torch import Tensor

from ...data.unrolls import Unrolls
from ..maths.vtrace import moments

_FIRST_BATCHES, _RECENT_BATCHES = 3, 8
# Of each environment. A wide run's short unrolls would otherwise show only how episodes open.
_FIRST_STEPS = 128
_CLEAR_GAIN = 0.25  # in standard deviations of one step's reward
_CLEAR_CHANGE, _RARE = 0.5, 1e-3  # the first as a share of the earlier and the later rate together


class Standstill:
    """Compares recent batches with the first ones. Every tensor has an element for each task."""

    def __init__(self, device: torch.device, tasks: int) -> None:
        table = torch.zeros(10, tasks, device=device)
        self.state = {"rewards/standstill": table}
        # Each of the first two holds the rewards' mean and spread, the rate of terminations and
        # the rate of positive rewards.
        self._first, self._recent, self._batches, self._over = *table[:8].split(4), *table[8:]

    def observe(self, unrolls: Unrolls) -> Tensor:
        """1 for a task in which nothing has changed, and 0 for good once something clearly has."""
        live = unrolls.live_by_task()
        mean, variance = moments(unrolls.rewards, live)
        ends, _ = moments(unrolls.terminated.float(), live)
        gains, _ = moments((unrolls.rewards > 0).float(), live)
        now = torch.stack([mean, variance.sqrt(), ends, gains]).nan_to_num(0, 0, 0)
        batches = self._batches.add_(seen := live.sum((1, 2)) > 0).clamp(min=1)
        longer = max(1.0, _FIRST_STEPS / (_FIRST_BATCHES * live.shape[2]))
        self._first.lerp_(now, seen * (batches <= round(longer * _FIRST_BATCHES)) / batches)
        self._recent.lerp_(now, seen / batches.clamp(max=longer * _RECENT_BATCHES))

        moved = (self._recent - self._first).abs()
        # The small term keeps the rounding of a constant reward from counting as a gain.
        unit = self._first[1].maximum(self._recent[1]) + 1e-3 * mean.abs() + 1e-30
        # A rare reward can become ten times as common without moving the mean by much of `unit`.
        rates = torch.stack([moved[2], self._recent[3] - self._first[3]])
        change = (rates / (self._first[2:] + self._recent[2:] + _RARE)).amax(0)
        progress = torch.maximum(moved[0] / unit / _CLEAR_GAIN, change / _CLEAR_CHANGE)
        self._over.masked_fill_(progress >= 1, 1)
        return (2 - 2 * progress).clamp(0, 1) * (1 - self._over)
