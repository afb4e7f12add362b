"""From raw observation leaves to the floats that a network reads."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn

from ...protocol.spaces.space import Space
from ..normalisers import ObservationNormaliser

_PIXEL_STATISTICS_STRIDE = 5
_OBSERVED = 256  # So many observations of a batch are enough for statistics that many rows share.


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
        if normalise and leaf.kind == "box" and leaf.reads not in ("links", "text"):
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


class IdInput(LeafInput):
    """Gives each value's place among its options, or each byte of a text, for an embedding."""

    low: Tensor

    def __init__(self, leaf: Space) -> None:
        super().__init__(Space("box", leaf.shape, "int64"), normalise=False, as_image=False)
        self.leaf = leaf
        self.register_buffer("low", torch.tensor(leaf.low or [0]).long(), persistent=False)

    def forward(self, arranged: Tensor) -> Tensor:
        return (arranged.long() - self.low).float()


class SharedInput(LeafInput):
    """For the rows of a table or the cells of a grid, which all share their statistics.

    It gives `numbers` floats for each in turn. The last `ids` of them are whole numbers as they
    came, for an embedding.
    """

    def __init__(self, leaf: Space, axes: tuple[int, ...], *, normalise: bool) -> None:
        super().__init__(Space("box", leaf.shape, "int64"), normalise=False, as_image=False)
        self.leaf, self._axes, self.sides = leaf, axes, tuple(leaf.shape[i] for i in axes)
        size = leaf.size // math.prod(self.sides)
        shared = dict(counts=leaf.counts[:size], low=leaf.low[:size], height_axis=None)
        kind = "box" if leaf.kind == "multibinary" else leaf.kind
        one = dataclasses.replace(leaf, kind=kind, shape=(size,), **shared)
        self.part = LeafInput(one, normalise=normalise, as_image=False)
        self.ids = size * (len(axes) > 1 and leaf.kind == "box" and "int" in leaf.dtype)
        self.numbers = self.part.width + self.ids
        self.width = math.prod(self.sides) * self.numbers

    def asleep(self) -> Tensor | bool:
        own = torch.as_tensor(self.part.asleep()).cpu().expand(self.part.width)
        return nn.functional.pad(own, (0, self.ids)).repeat(math.prod(self.sides))

    def observe(self, arranged: Tensor) -> None:
        self.part.observe(self._each(arranged[:: max(1, len(arranged) // _OBSERVED) | 1]))

    def forward(self, arranged: Tensor) -> Tensor:
        floats = self.part(each := self._each(arranged))
        floats = torch.cat([floats, each.float()], 1) if self.ids else floats
        return floats.reshape(arranged.shape[0], self.width)

    def _each(self, arranged: Tensor) -> Tensor:
        places = [axis + 1 for axis in self._axes]
        whole = self.raw(arranged).movedim(places, [1, 2][: len(places)])
        return whole.reshape(-1, self.part.leaf.size)
