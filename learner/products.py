"""Matrix products without gradients.

torch gives those in float32 to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN
makes a large one in half the time there.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from ..system.machine import cpu_features

_LEAST_MULTIPLICATIONS = 4e6
_ops: Any = torch.ops.mkldnn


def product(a: Tensor, b: Tensor, *, plus: Tensor | None = None) -> Tensor:
    """a @ b + plus"""
    large = a.numel() * b.shape[1] >= _LEAST_MULTIPLICATIONS
    if large and a.is_cpu and not torch.compiler.is_compiling() and onednn_is_faster():
        result = _by_onednn(a, b)
        return result if plus is None else result.add_(plus)
    return torch.mm(a, b) if plus is None else torch.addmm(plus, a, b)


def _by_onednn(a: Tensor, b: Tensor) -> Tensor:
    return _ops._linear_pointwise(a, b.T, None, "none", [], "")


@functools.cache
def onednn_is_faster() -> bool:
    """This goes by the processor and not by a timing, so that a deterministic run repeats."""
    return {"AuthenticAMD", "avx512f"} <= cpu_features() and _onednn_agrees()


def _onednn_agrees() -> bool:
    """The operator is private, so it is tried on each layout, with numbers that stay exact."""
    x = torch.arange(64.0, device="cpu").view(8, 8)
    try:
        return all(_by_onednn(a, b).equal(a @ b) for a in (x, x.T) for b in (x, x.T))
    except (RuntimeError, AttributeError):
        return False
