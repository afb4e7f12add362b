"""The learner's device: choosing it by a real update, and reading back from it."""

import contextlib
import gc
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..policy._model import Model
from ..protocol._config import Config, batch_unrolls
from ..protocol._errors import ConfigError, RunError
from ..protocol._spaces import Spaces
from ..protocol._unroll import UnrollLayout
from ._batch import Rows, Stager, random_rows
from ._precision import gpu_settings
from ._trainer import Trainer

_WORTH_THREADS = 200_000  # parameters
log = logging.getLogger("pronk")


@dataclass(frozen=True)
class DeviceChoice:
    device: torch.device
    why_no_gpu: str | None = None
    """Set if `auto` had to take the CPU."""


@contextlib.contextmanager
def learner_device(config: Config, spaces: Spaces) -> Iterator[DeviceChoice]:
    """Choose the device, and keep torch set up for it while the context lasts."""
    problem = None if config.device == "cpu" else _why_gpu_is_absent(config.device)
    if config.device != "cpu" and not problem:
        with contextlib.ExitStack() as settings:
            try:
                settings.enter_context(gpu_settings(config))
                device = torch.device("cuda" if config.device == "auto" else config.device)
                settings.enter_context(torch.cuda.device(device))
                device = torch.device("cuda", torch.cuda.current_device())
                _try_an_update(config, spaces, device)
            except ConfigError:
                raise
            except Exception as error:  # torch raises several kinds, AssertionError among them.
                problem = _why_gpu_failed(config, error)
            else:
                try:
                    yield DeviceChoice(device)
                except torch.OutOfMemoryError:
                    raise RunError(
                        f"The GPU ran out of memory. {_memory_advice(config)}."
                    ) from None
                return
        gc.collect()
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
        if config.device == "auto":
            log.warning("The learner uses the CPU, because %s.", problem)
    if config.device.startswith("cuda"):
        raise ConfigError(f"device is {config.device}, but {problem}. Device cpu needs no GPU.")
    yield DeviceChoice(torch.device("cpu"), problem)


def _why_gpu_is_absent(setting: str) -> str | None:
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return f"torch {torch.__version__} is built without CUDA"
        hint = " (check the driver and CUDA_VISIBLE_DEVICES)" * bool(shutil.which("nvidia-smi"))
        return f"torch sees no GPU{hint}"
    if int(setting.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        return f"torch sees only {', '.join(f'cuda:{index}' for index in range(count))}"
    return None


def _try_an_update(config: Config, spaces: Spaces, device: torch.device) -> None:
    """torch lists a GPU that is too old, full or taken. Only real work of the real size tells."""
    with torch.random.fork_rng(devices=[]):
        trainer = Trainer(config, Model(config, spaces), device, capture=None)
    layout, rows = UnrollLayout(config, spaces), batch_unrolls(config)
    batch = Stager(layout, rows, device).stage([Rows(random_rows(layout, rows), 0)], 0)
    trainer.update(batch, 0, 0.0).tolist()


def _why_gpu_failed(config: Config, error: Exception) -> str:
    said = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    if "out of memory" in said:
        return f"the GPU has too little free memory. {_memory_advice(config)}"
    if "no kernel image" in said:
        return f"torch {torch.__version__} has no kernels for this GPU. Install a build that has"
    if "busy or unavailable" in said:
        return "another process holds the GPU. End it, or name another GPU as cuda:N"
    return f"a trial update failed on the GPU: {said[:300]}"


def _memory_advice(config: Config) -> str:
    return (
        f"Lower minibatch_steps ({config.minibatch_steps}) or batch_steps ({config.batch_steps})"
        f"{', set replay to 0' * bool(config.replay)}, or end other programs that use it"
    )


def threads_help(model: Model) -> bool:
    """Whether the update is heavy enough to gain from more threads, or from a GPU."""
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
