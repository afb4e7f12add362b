"""The learner's arithmetic: bf16 where it is fast and agrees, and torch's settings for a GPU."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.machine import cpu_features

log = logging.getLogger("pronk")


@contextlib.contextmanager
def gpu_settings(settings: Settings) -> Iterator[None]:
    """Set torch's global switches for a GPU, and afterwards put the caller's back."""
    backends: Any = torch.backends
    wanted: list[tuple[Any, str, Any]] = [(backends.cudnn, "benchmark", not settings.deterministic)]
    if settings.precision == "float32":  # cuDNN would otherwise round to TF32's ten bits.
        parts = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
        wanted += [(part, "fp32_precision", "ieee") for part in parts]
    with contextlib.ExitStack() as undo:
        for owner, name, value in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if settings.deterministic and not torch.are_deterministic_algorithms_enabled():
            undo.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and not cpu_features().isdisjoint({"avx512_bf16", "amx_bf16"})


def use_bf16(settings: Settings, model: Model, device: torch.device) -> bool:
    """Whether the encoder runs in bf16, after checking that against float32."""
    if settings.precision != "auto" or not has_native_bf16(device):
        return False
    if model.structure.ids or model.structure.tables:  # bf16 would round ids, and a graph's links.
        return False
    if not model.convolutional:
        if not model.built_in:
            log.info("The learner trains in float32: bf16 covers the built-in networks only.")
        return False
    generator = torch.Generator().manual_seed(0)
    inputs = [leaf.made_up(4, generator).to(device) for leaf in model.leaves]
    with torch.no_grad():
        encoder = model.encoder if model.same_inputs else model.value_encoder or model.encoder
        expected = encoder(inputs)
        with torch.autocast(device.type, torch.bfloat16):
            error = float((encoder(inputs).float() - expected).norm() / expected.norm())
    if error > 0.05:
        log.warning("The learner trains in float32: bf16 differs from it by %.0f%%.", 100 * error)
    return error <= 0.05
