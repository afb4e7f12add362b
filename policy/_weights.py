"""The weights that actors need, as one block of bytes."""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..protocol._errors import RunError
from ._model import Model

_NARROW_FROM = 1 << 15  # elements
_ALIGNMENT = 8


class WeightsLayout:
    """Where each tensor lies in the block. Both sides derive it from their own model.

    Large parameters travel as float16. Importance weights correct that rounding, as they do lag.
    """

    def __init__(self, model: Model, *, narrow: bool) -> None:
        parameters = dict(model.named_parameters())
        self._entries: list[tuple[Tensor, torch.dtype, slice]] = []
        self.size = 0
        for name, tensor in model.state_dict().items():
            ours = not name.startswith("encoder.")
            if name.startswith("value_") or (ours and name.endswith((".variance", ".batches"))):
                continue
            large = narrow and name in parameters and tensor.numel() >= _NARROW_FROM
            dtype = torch.float16 if large else tensor.dtype
            end = self.size + tensor.numel() * dtype.itemsize
            if tensor.numel():
                self._entries.append((tensor, dtype, slice(self.size, end)))
            self.size = -(-end // _ALIGNMENT) * _ALIGNMENT
        self._block = torch.zeros(
            self.size, dtype=torch.uint8, device=model.policy_head.bias.device
        )
        self._tensors = [tensor for tensor, _, _ in self._entries]
        self._views = [
            self._block[span].view(dtype).view(tensor.shape)
            for tensor, dtype, span in self._entries
        ]

    def pack(self) -> Tensor:
        """The model's weights as bytes on its device, valid until the next call."""
        for view, tensor in zip(self._views, self._tensors, strict=True):
            view.copy_(tensor)
        return self._block

    def unpack(self, block: np.ndarray) -> None:
        """Load bytes from `pack` into the model."""
        if len(block) != self.size:
            raise RunError(
                f"The learner's weights have {len(block)} bytes, but the network built here needs "
                f"{self.size}. Use the same network code on both hosts."
            )
        self._block.numpy()[:] = block
        for view, tensor in zip(self._views, self._tensors, strict=True):
            tensor.copy_(view)


def tensors_sha256(tensors: Mapping[str, Tensor], preamble: str = "") -> str:
    digest = hashlib.sha256(preamble.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
