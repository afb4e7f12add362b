"""The learner's device: choosing it and its precision, and reading back from it."""

import logging
import shutil
from collections.abc import Callable

import torch

from ..policy._model import Model
from ..protocol._config import Config
from ..protocol._errors import ConfigError

_WORTH_THREADS = 200_000  # parameters
log = logging.getLogger("pronk")


def choose_device(setting: str) -> torch.device:
    if setting != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if setting == "cuda":
        raise ConfigError(f"device is cuda, but {why_no_gpu()}. Use device auto or cpu.")
    return torch.device("cpu")


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA"
    return "torch sees no GPU" + (
        " (check the driver and CUDA_VISIBLE_DEVICES)" if shutil.which("nvidia-smi") else ""
    )


def threads_help(model: Model) -> bool:
    """Whether the update is heavy enough to gain from more threads, or from a GPU."""
    return model.convolutional or sum(p.numel() for p in model.parameters()) > _WORTH_THREADS


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def use_bf16(config: Config, model: Model, device: torch.device) -> bool:
    """Whether the encoder runs in bf16, after checking that against float32."""
    if config.precision != "auto" or not has_native_bf16(device):
        return False
    if not model.convolutional:
        if not model.built_in:
            log.info("The learner trains in float32: bf16 covers the built-in networks only.")
        return False
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(4, *(leaf.shape if leaf.axes else [leaf.width]), generator=generator).to(device)
        for leaf in model.leaves
    ]
    with torch.no_grad():
        expected = model.encoder(inputs)
        with torch.autocast(device.type, torch.bfloat16):
            error = float((model.encoder(inputs).float() - expected).norm() / expected.norm())
    if error > 0.05:
        log.warning("The learner trains in float32: bf16 differs from it by %.0f%%.", 100 * error)
    return error <= 0.05


def read_back(block: torch.Tensor) -> Callable[[], bytes]:
    """Start copying a tensor's bytes. On a GPU, only whoever calls the result waits for them."""
    if not block.is_cuda:
        data = block.numpy().tobytes()
        return lambda: data
    pinned = block.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream().record_event()

    def finish() -> bytes:
        copied.synchronize()
        return pinned.numpy().tobytes()

    return finish
