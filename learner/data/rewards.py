"""The scale of a task's advantages, which remembers a rare reward and recovers from a glitch.

A huge reward cannot be told from a glitch, so it is trained on whole. If nothing like it comes
again in the time that it is due, the statistics that it inflated start afresh.
"""

import torch
from torch import Tensor

_ALIKE = 100.0  # Rewards within this factor of each other count as having the same size.
# A peak reward that stays away is forgotten after `_GAPS` times its longest gap so far. That wait
# is held between these two numbers of batches.
_LEAST_PATIENCE, _MOST_PATIENCE, _GAPS = 10, 100, 3


class RewardScale:
    """Every tensor has an element for each task. No method branches on a tensor's content."""

    def __init__(self, device: torch.device, tasks: int = 1, remembered_batches: int = 0) -> None:
        """Once a reward has come twice, its size is kept for at least `remembered_batches`."""
        self._remembered = remembered_batches
        names = (
            "peak",
            "quiet",
            "lesser",
            "patience",
            "lost_peak",
            "lost_quiet",
            "variance",
            "count",
            "rewarded",
        )
        self._table = torch.zeros(len(names), tasks, device=device)
        self.state = {"rewards/scale": self._table}
        # The peak reward, the batches since one of its size came, the largest reward in those
        # batches, and how many batches may pass before the peak is forgotten.
        self._peak, self._quiet, self._lesser, self._patience = self._table[:4]
        # The peak that was last forgotten and the batches since it came, in case it returns.
        self._lost_peak, self._lost_quiet, self._variance, self._count = self._table[4:8]
        self._rewarded = self._table[8]
        self.worst_outlier = torch.zeros(tasks, device=device)
        """The largest reward that was far beyond all before it."""
        self._judged_first_batch = False

    def observe(self, sizes: Tensor) -> Tensor:
        """Take in a batch's absolute rewards [tasks, steps], with 0 for other tasks' steps.

        Return each task's new largest reward if its old one is overdue, and else 0.
        """
        largest = sizes.amax(1)
        self._note_outliers(sizes, largest)
        sighted = (largest > 0) & (_ALIKE * largest >= self._peak)
        larger = largest > _ALIKE * self._peak
        returned = larger & (self._lost_peak > 0) & (_ALIKE * largest >= self._lost_peak)
        gap = torch.where(larger, self._lost_quiet * returned, self._quiet * sighted)
        patience = torch.maximum(self._patience * ~larger, _GAPS * gap)
        twice = (sighted & ~larger) | returned | (~larger & (self._patience > _MOST_PATIENCE))
        patience = patience.clamp(_LEAST_PATIENCE, _MOST_PATIENCE)
        self._patience.copy_(patience.maximum(self._remembered * twice))
        self._quiet.add_(1).mul_(~sighted)
        self._lost_quiet.add_(1)
        self._lesser.copy_(self._lesser.maximum(largest) * ~sighted)

        # While no smaller reward has come, there is nothing else to learn from.
        overdue = (self._quiet > self._patience) & (self._lesser > 0)
        self._lost_peak.copy_(torch.where(overdue, self._peak, self._lost_peak))
        self._lost_quiet.copy_(torch.where(overdue, self._quiet, self._lost_quiet))
        self._peak.copy_(torch.where(overdue, self._lesser, self._peak.maximum(largest)))
        for tensor in self._quiet, self._lesser, self._patience, self._count:
            tensor.mul_(~overdue)
        return self._peak * overdue

    def has_signal(self, sizes: Tensor) -> Tensor:
        """1 for each task that has ever had a reward, given this batch's largest [tasks].

        Before that, advantages are only the values' noise, which scaling would blow up.
        """
        return self._rewarded.copy_(self._rewarded.maximum(sizes.sign()))

    def spread(self, variance: Tensor, seen: Tensor) -> Tensor:
        """The running standard deviation of advantages, given this batch's variance.

        Dividing by each batch's own would shrink exactly those that hold a rare reward.
        """
        seen = seen & variance.isfinite()
        self._count.add_(seen)
        rate = self._count.minimum(self._patience.clamp(min=_LEAST_PATIENCE)).reciprocal()
        blended = (1 - rate) * self._variance + rate * variance
        return self._variance.copy_(torch.where(seen, blended, self._variance)).sqrt()

    def _note_outliers(self, sizes: Tensor, largest: Tensor) -> None:
        usual = self._peak
        if not self._judged_first_batch:  # With nothing before it, it is judged by its own median.
            self._judged_first_batch = True
            middle = (sizes > 0).sum(1, keepdim=True) // 2
            median = sizes.sort(descending=True).values.gather(1, middle)[:, 0]
            usual = torch.where(usual > 0, usual, _ALIKE * median)
        outlier = largest * ((usual > 0) & (largest > _ALIKE * usual))
        self.worst_outlier.copy_(self.worst_outlier.maximum(outlier))
