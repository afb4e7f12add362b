"""From raw observation leaves to the floats that a network reads."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ...protocol.spaces.space import Space
from ..normalisers import ObservationNormaliser

_PIXEL_STATISTICS_STRIDE = 5


def interleaved(frames: Tensor, out: Tensor | None = None) -> Tensor:
    """Bytes [N, T + 3, H, W] as int32 [N, T, H, W], each of which holds four frames in a row.

    Shifting those is several times faster than transposing bytes.
    """
    wide = frames.int()
    stride = 2 if frames.shape[1] == 4 else 1  # A lone stack needs no middle pair.
    pairs = torch.add(wide[:, :-1:stride], wide[:, 1::stride], alpha=1 << 8)
    return torch.add(pairs[:, : -2 // stride], pairs[:, 2 // stride :], alpha=1 << 16, out=out)


class LeafInput(nn.Module):
    """`arrange` lays a raw leaf out once; `forward` turns what it gives into floats."""

    choice: Tensor
    element: Tensor

    def __init__(self, leaf: Space, *, normalise: bool, as_image: bool) -> None:
        super().__init__()
        self.leaf = leaf
        self.axes = leaf.image_axes if as_image else None
        self.pixels = leaf.image_axes is not None and leaf.dtype == leaf.stored_dtype == "uint8"
        self.shape: tuple[int, ...] = (leaf.size,)
        if self.axes:
            height, width = (leaf.shape[axis] for axis in self.axes)
            self.shape = (height, width, leaf.size // (height * width))
        self.width = sum(leaf.counts) or math.prod(self.shape)
        self.normaliser = None
        if normalise and leaf.kind == "box":
            dtype = getattr(torch, leaf.stored_dtype.name)
            self.normaliser = ObservationNormaliser(
                self.shape, pixels=self.pixels, picture=bool(self.axes), dtype=dtype
            )
        if leaf.counts:  # One-hot: output j is 1 where element[j] of the leaf equals choice[j].
            counts = np.array(leaf.counts)
            element = np.repeat(np.arange(len(counts)), counts)
            firsts = np.array(leaf.low, np.int64) - (counts.cumsum() - counts)
            choice = np.arange(len(element)) + firsts[element]
            self.register_buffer("element", torch.from_numpy(element), persistent=False)
            self.register_buffer("choice", torch.from_numpy(choice), persistent=False)

    @property
    def float_shape(self) -> tuple[int, ...]:
        """Of what `forward` gives for one observation."""
        return self.shape if self.axes else (self.width,)

    def arrange(self, raw: Tensor) -> Tensor:
        """[N, *leaf.shape] to contiguous [N, size], or [N, height, width, channels]."""
        if self.axes:
            raw = raw.movedim([axis + 1 for axis in self.axes], [1, 2])
        return raw.reshape(raw.shape[0], *self.shape).contiguous()

    def raw(self, arranged: Tensor) -> Tensor:
        """The inverse of `arrange`."""
        if not self.axes:
            return arranged.reshape(-1, *self.leaf.shape)
        channels = [side for axis, side in enumerate(self.leaf.shape) if axis not in self.axes]
        unflattened = arranged.reshape(-1, *self.shape[:2], *channels)
        return unflattened.movedim([1, 2], [axis + 1 for axis in self.axes])

    def made_up(self, count: int, generator: torch.Generator) -> Tensor:
        """Random floats in the form that `forward` gives."""
        return torch.randn(count, *self.float_shape, generator=generator)

    def asleep(self) -> Tensor | bool:
        """True for each of its floats that stands for an element which has never varied."""
        return self.normaliser is not None and self.normaliser.asleep

    def observe(self, arranged: Tensor) -> None:
        if self.normaliser is not None:
            self.normaliser.update(arranged[:: _PIXEL_STATISTICS_STRIDE if self.pixels else 1])

    def forward(self, arranged: Tensor) -> Tensor:
        if self.leaf.counts:
            return (arranged[:, self.element] == self.choice).float()
        if self.normaliser is not None:
            return self.normaliser(arranged)
        return arranged.float() * (1 / 255) if self.pixels else arranged.float()
