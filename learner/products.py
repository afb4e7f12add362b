"""Matrix products and tanh, by the faster of torch's libraries for this processor.

torch gives both to MKL, which leaves AVX-512 unused on AMD's processors. There, oneDNN makes a
large product in half the time, and torch's own sigmoid makes a tanh in a quarter. A call of oneDNN
costs more, so small products stay with MKL.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..system.machine import cpu_features

_LEAST_MULTIPLICATIONS = 4e6
_ops: Any = torch.ops.mkldnn
_backend: Any = torch.backends.mkldnn


def product(a: Tensor, b: Tensor, *, plus: Tensor | None = None) -> Tensor:
    """a @ b + plus, without gradients."""
    if a.numel() * b.shape[1] >= _LEAST_MULTIPLICATIONS and _avoids_mkl(a):
        result = _by_onednn(a, b)
        return result if plus is None else result.add_(plus)
    return torch.mm(a, b) if plus is None else torch.addmm(plus, a, b)


def tanh_(x: Tensor) -> Tensor:
    """In place, and without gradients."""
    return x.add_(x).sigmoid_().add_(x).sub_(1) if _avoids_mkl(x) else x.tanh_()


@contextlib.contextmanager
def all_by_onednn() -> Iterator[None]:
    """Give oneDNN every product, those of autograd included. Only enter it if `onednn_is_faster`.

    torch's switch for that allows rounding to bf16, which oneDNN does only with Intel's AMX.
    """
    before, _backend.matmul.fp32_precision = _backend.matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        _backend.matmul.fp32_precision = before


def _avoids_mkl(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling() and onednn_is_faster()


def _by_onednn(a: Tensor, b: Tensor) -> Tensor:
    return _ops._linear_pointwise(a, b.T, None, "none", [], "")


@functools.cache
def onednn_is_faster() -> bool:
    """This goes by the processor and not by a timing, so that a deterministic run repeats."""
    return {"AuthenticAMD", "avx512f"} <= cpu_features() and _onednn_agrees()


def _onednn_agrees() -> bool:
    """Both ways are tried on each layout, with numbers that stay exact in float32 but not in bf16.
    One is a private operator, and the other might round."""
    x = (torch.arange(1024.0, device="cpu") % 509).view(32, 32)
    pairs = [(a, b, a @ b) for a in (x, x.T) for b in (x, x.T)]
    try:
        with all_by_onednn():
            return all(_by_onednn(a, b).equal(c) and (a @ b).equal(c) for a, b, c in pairs)
    except (RuntimeError, AttributeError):
        return False
