"""The learner's device: choosing it by a real update, and reading back from it."""

import contextlib
import gc
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.errors import ConfigError, RunError
from .precision import gpu_settings

_WORTH_THREADS = 200_000  # parameters
log = logging.getLogger("pronk")


@dataclass(frozen=True)
class DeviceChoice:
    device: torch.device
    why_no_gpu: str | None = None
    """Set if `auto` had to take the CPU."""


@contextlib.contextmanager
def choose_device(
    settings: Settings,
    try_update: Callable[[torch.device], None],
    cpu_is_faster: Callable[[torch.device], bool],
) -> Iterator[DeviceChoice]:
    """Choose the device, and keep torch set up for it while the context lasts.

    torch lists a GPU that is too old, full or taken. Only real work of the real size tells.
    """
    problem = None if settings.device == "cpu" else _why_gpu_is_absent(settings.device)
    if settings.device != "cpu" and not problem:
        with contextlib.ExitStack() as set_up:
            try:
                set_up.enter_context(gpu_settings(settings))
                device = torch.device("cuda" if settings.device == "auto" else settings.device)
                set_up.enter_context(torch.cuda.device(device))
                device = torch.device("cuda", torch.cuda.current_device())
                try_update(device)
                slower = settings.device == "auto" and cpu_is_faster(device)
            except ConfigError:
                raise
            except Exception as error:  # torch raises several kinds, AssertionError among them.
                problem = _why_gpu_failed(settings, error)
            else:
                if not slower:
                    with _explaining_lack_of_memory(settings):
                        yield DeviceChoice(device)
                    return
                log.info("The learner uses the CPU, which updates so small a network faster.")
        gc.collect()
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
        if settings.device == "auto" and problem:
            log.warning("The learner uses the CPU, because %s.", problem)
    if settings.device.startswith("cuda"):
        raise ConfigError(f"device is {settings.device}, but {problem}. Device cpu needs no GPU.")
    yield DeviceChoice(torch.device("cpu"), problem)


@contextlib.contextmanager
def _explaining_lack_of_memory(settings: Settings) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunError(f"The GPU ran out of memory. {_memory_advice(settings)}.") from None


def _why_gpu_is_absent(setting: str) -> str | None:
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return f"torch {torch.__version__} is built without CUDA"
        hint = " (check the driver and CUDA_VISIBLE_DEVICES)" * bool(shutil.which("nvidia-smi"))
        return f"torch sees no GPU{hint}"
    if int(setting.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        return f"torch sees only {', '.join(f'cuda:{index}' for index in range(count))}"
    return None


def _why_gpu_failed(settings: Settings, error: Exception) -> str:
    said = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    if "out of memory" in said:
        return f"the GPU has too little free memory. {_memory_advice(settings)}"
    if "no kernel image" in said:
        return f"torch {torch.__version__} has no kernels for this GPU. Install a build that has"
    if "busy or unavailable" in said:
        return "another process holds the GPU. End it, or name another GPU as cuda:N"
    return f"a trial update failed on the GPU: {said[:300]}"


def _memory_advice(settings: Settings) -> str:
    return (
        f"Lower minibatch_steps ({settings.minibatch_steps}) or batch_steps "
        f"({settings.batch_steps}){', set replay to 0' * bool(settings.replay)}, "
        "or end other programs that use it"
    )


def threads_help(model: Model) -> bool:
    """Whether the update is heavy enough to gain from more threads."""
    return model.convolutional or sum(p.numel() for p in model.parameters()) > _WORTH_THREADS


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
