"""Recent unrolls, kept on the learner's device to be trained on again."""

import torch
from torch import Tensor

KEPT_BATCHES = 16


class Replay:
    """A ring of the last batches, the newest included. A resumed run fills it anew."""

    def __init__(self, ratio: int, rows: int) -> None:
        self._ratio, self._rows, self._batches = ratio, rows, 0
        self._ring: dict[str, Tensor] = {}

    def draw(self, generator: torch.Generator, device: torch.device) -> None:
        """Begin a batch, and choose `ratio` kept rows for each of its own."""
        if self._ratio:
            self._start = self._batches % KEPT_BATCHES * self._rows
            self._batches += 1
            kept = min(self._batches, KEPT_BATCHES) * self._rows
            order = torch.randperm(kept, generator=generator)
            self._drawn = order.repeat(self._ratio)[: self._ratio * self._rows]
            self._drawn = self._drawn.to(device, non_blocking=True)

    def extended(self, name: str, fresh: Tensor) -> Tensor:
        """Keep one of the batch's fields. Return its rows, followed by the chosen ones."""
        if not self._ratio:
            return fresh
        if name not in self._ring:
            self._ring[name] = fresh.new_zeros(KEPT_BATCHES * self._rows, *fresh.shape[1:])
        self._ring[name].narrow(0, self._start, self._rows).copy_(fresh)
        return torch.cat([fresh, self._ring[name].index_select(0, self._drawn)])
