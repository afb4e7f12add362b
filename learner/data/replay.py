"""Recent unrolls, kept on the learner's device to be trained on again."""

import torch
from torch import Tensor

KEPT_BATCHES = 16


class Replay:
    """A ring of the last batches, the newest included. A resumed run fills it anew."""

    def __init__(self, ratio: int, batch_rows: int) -> None:
        self._ratio, self._capacity, self._rows_seen = ratio, KEPT_BATCHES * batch_rows, 0
        self._rings: dict[str, list[Tensor]] = {}

    def draw(self, rows: int, generator: torch.Generator, device: torch.device) -> None:
        """Begin a batch, and choose `ratio` kept rows for each of its own."""
        if self._ratio:
            start, self._rows_seen = self._rows_seen, self._rows_seen + rows
            self._places = torch.arange(start, self._rows_seen, device=device) % self._capacity
            order = torch.randperm(min(self._rows_seen, self._capacity), generator=generator)
            drawn = order.repeat(self._ratio)[: self._ratio * rows]
            self._drawn = drawn.to(device, non_blocking=True)

    def extend(self, name: str, fresh: list[Tensor]) -> list[Tensor]:
        """Keep some of the batch's tensors. Return each one's rows, followed by the chosen ones."""
        if not self._ratio:
            return fresh
        if name not in self._rings:
            self._rings[name] = [x.new_zeros(self._capacity, *x.shape[1:]) for x in fresh]
        extended = []
        for ring, new in zip(self._rings[name], fresh, strict=True):
            ring.index_copy_(0, self._places, new)
            extended.append(torch.cat([new, ring.index_select(0, self._drawn)]))
        return extended

    def scale(self, name: str, factor: Tensor) -> None:
        for ring in self._rings.get(name, ()):
            ring.mul_(factor)
