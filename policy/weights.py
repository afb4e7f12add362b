"""The weights that actors need, as one block of bytes."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ..config.resolved import Settings
from ..system.errors import RunError
from .model import Model

_NARROW_FROM = 1 << 15  # elements
_ALIGNMENT = 8
_MOST_STEPS = 63  # Beyond ±64, sums of int8 products saturate on a CPU without VNNI.
_Place = tuple[slice, torch.dtype, tuple[int, ...]]


def in_whole_steps(rows: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix as int8, and the scale of each row."""
    scales = torch.maximum(rows.amax(1), -rows.amin(1)).clamp_(min=1e-12) / _MOST_STEPS
    return (rows * scales.reciprocal()[:, None]).round_().int().to(torch.int8), scales


class WeightsLayout:
    """Where each tensor lies in the block. Both sides derive it from their own model.

    Large parameters travel as float16, and the dense layer of a lone image's CNN as the int8 that
    actors would make of it. Importance weights correct that rounding, as they do lag.
    """

    def __init__(self, *models: Model, narrow: bool) -> None:
        self.size = 0
        self._models = models
        places = [list(self._places(model, narrow)) for model in models]
        device = models[0].device
        self._block = torch.zeros(self.size, dtype=torch.uint8, device=device)
        self._views = [
            [
                (name, self._view(place), scales and self._view(scales))
                for name, place, scales in own
            ]
            for own in places
        ]

    def pack(self) -> Tensor:
        """The model's weights as bytes on its device, valid until the next call."""
        for tensor, view, scales_view in self._entries():
            if scales_view is not None:
                tensor, scales = in_whole_steps(tensor)
                scales_view.copy_(scales[:, None])
            view.copy_(tensor)
            if view.dtype == torch.float16:
                view.clamp_(-65504, 65504)  # A larger weight would be infinite in float16.
        return self._block

    def unpack(self, block: np.ndarray) -> None:
        """Load bytes from `pack` into the model."""
        if len(block) != self.size:
            raise RunError(
                f"The learner's weights have {len(block)} bytes, but the network built here needs "
                f"{self.size}. Use the same network code on both hosts."
            )
        self._block.numpy()[:] = block
        for tensor, view, scales_view in self._entries():
            tensor.copy_(view)
            if scales_view is not None:
                tensor.mul_(scales_view)

    def _entries(self) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """The tensors are looked up each time, since a network may move them, as RNNs do."""
        for model, views in zip(self._models, self._views, strict=True):
            tensors = model.state_dict()
            yield from ((tensors[name], view, scales) for name, view, scales in views)

    def _places(self, model: Model, narrow: bool) -> Iterator[tuple[str, _Place, _Place | None]]:
        parameters = dict(model.named_parameters())
        seen = model.policy_leaves
        one_image = len(seen) == 1 + bool(model.spaces.identity) and seen[0].pixels
        critics = "value_", *(f"inputs.{i}." for i, x in enumerate(model.leaves) if x not in seen)
        for name, tensor in model.state_dict().items():
            ours = not name.startswith("encoder.")
            unread = (
                ".variance",
                ".batches",
                *[".origin"] * one_image,
                *[".far"] * (one_image and bool(seen[0].axes)),
            )
            if name.startswith(critics) or (ours and name.endswith(unread)):
                continue
            large = narrow and name in parameters and tensor.numel() >= _NARROW_FROM
            if large and one_image and name.startswith("encoder.cnns.") and tensor.ndim == 2:
                whole = self._place(torch.int8, tensor.shape)
                yield name, whole, self._place(tensor.dtype, (len(tensor), 1))
            elif tensor.numel():
                dtype = torch.float16 if large else tensor.dtype
                yield name, self._place(dtype, tensor.shape), None

    def _place(self, dtype: torch.dtype, shape: tuple[int, ...]) -> _Place:
        span = slice(self.size, self.size + math.prod(shape) * dtype.itemsize)
        self.size = -(-span.stop // _ALIGNMENT) * _ALIGNMENT
        return span, dtype, shape

    def _view(self, place: _Place) -> Tensor:
        span, dtype, shape = place
        return self._block[span].view(dtype).view(shape)


def weights_layout(settings: Settings, models: Sequence[Model]) -> WeightsLayout:
    return WeightsLayout(*models, narrow=settings.precision == "auto")


def tensors_sha256(tensors: Mapping[str, Tensor], preamble: str = "") -> str:
    digest = hashlib.sha256(preamble.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
