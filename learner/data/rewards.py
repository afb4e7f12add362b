"""Keeping a glitch in a reward out of the values."""

import torch
from torch import Tensor

from .batch import task_members

_REACH = 100.0  # times the largest reward so far
_SIGHTINGS, _FADING = 8, 0.995
_LARGEST = 1e15  # Squares of returns must fit in float32.


class RewardLimit:
    """Cuts a reward that is far larger than any before. Even so, it is the largest, and teaches.

    Once such rewards have come in several batches they are real, and the limit follows them.
    Each task has a limit of its own.
    """

    def __init__(self, device: torch.device, tasks: int = 1) -> None:
        shape = (3, tasks) if tasks > 1 else (3,)
        self._peak, self._sightings, self.worst_outlier = torch.zeros(shape, device=device).unbind()
        self.state = {"rewards/peak": self._peak, "rewards/sightings": self._sightings}
        self._first = True

    def __call__(self, rewards: Tensor, tasks: Tensor | None = None) -> Tensor:
        """rewards: [B, T]. tasks: [B, 1], if there are several."""
        sizes, peak, members = rewards.abs(), self._peak, None
        if tasks is not None:
            members = task_members(tasks, len(peak))
            sizes = sizes * members
        sizes = sizes.flatten(-2)
        if self._first:  # With nothing before it, a batch is judged by its own bulk.
            self._first, total = False, sizes.shape[-1]
            rank = torch.full_like(peak, total * 7 // 8, dtype=torch.int64)
            if members is not None:
                rank = total - 1 - members.sum((1, 2)) * rewards.shape[1] // 8
            bulk = sizes.sort().values.gather(-1, rank[..., None])[..., 0]
            peak.copy_(torch.where(peak > 0, peak, bulk))
        limit = (_REACH * torch.where(peak > 0, peak, 1.0)).clamp(max=_LARGEST)
        largest, bound = sizes.amax(-1), limit[..., None]
        self.worst_outlier.copy_(self.worst_outlier.maximum(largest * (largest > limit)))
        self._sightings.mul_(_FADING).add_(largest > limit).clamp_(max=_SIGHTINGS + 1)
        counted = (sizes <= bound) | (self._sightings >= _SIGHTINGS)[..., None]
        peak.copy_(peak.maximum((sizes.minimum(bound) * counted).amax(-1)))
        limit = limit if tasks is None else limit[tasks]
        return rewards.clamp(-limit, limit)
