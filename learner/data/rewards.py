"""Keeping a glitch in a reward out of the values."""

import torch
from torch import Tensor

_REACH = 100.0  # times the largest reward so far
_SIGHTINGS, _FADING = 8, 0.995
_LARGEST = 1e15  # Squares of returns must fit in float32.


class RewardLimit:
    """Cuts a reward that is far larger than any before. Even so, it is the largest, and teaches.

    Once such rewards have come in several batches they are real, and the limit follows them.
    """

    def __init__(self, device: torch.device) -> None:
        self._peak, self._sightings, self.worst_outlier = torch.zeros(3, device=device).unbind()
        self.state = {"rewards/peak": self._peak, "rewards/sightings": self._sightings}
        self._first = True

    def __call__(self, rewards: Tensor) -> Tensor:
        sizes, peak = rewards.abs().flatten(), self._peak
        if self._first:  # With nothing before it, a batch is judged by its own bulk.
            self._first, bulk = False, sizes.sort().values[len(sizes) * 7 // 8]
            peak.copy_(torch.where(peak > 0, peak, bulk))
        limit = (_REACH * torch.where(peak > 0, peak, 1.0)).clamp(max=_LARGEST)
        largest = sizes.max()
        self.worst_outlier.copy_(self.worst_outlier.maximum(largest * (largest > limit)))
        self._sightings.mul_(_FADING).add_(largest > limit).clamp_(max=_SIGHTINGS + 1)
        counted = (sizes <= limit) | (self._sightings >= _SIGHTINGS)
        peak.copy_(peak.maximum((sizes.minimum(limit) * counted).max()))
        return rewards.clamp(-limit, limit)
