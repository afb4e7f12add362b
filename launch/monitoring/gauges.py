"""Readings of the machine: its cores and its GPU."""

import contextlib
from typing import Any

import psutil
import pynvml

from ...system.machine import own_cores


def busy_cpu_seconds() -> float:
    """CPU time that all programs have used on the cores this process may run on."""
    each = psutil.cpu_times(percpu=True)
    mine = [each[core] for core in own_cores() if core < len(each)]
    return sum(x.user + x.system + getattr(x, "nice", 0) for x in mine)  # Windows has no nice.


def machine_has_gpu() -> bool:
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount() > 0
    return False


class Gpu:
    """One GPU or MIG slice, by its UUID, since NVML numbers them otherwise than torch does."""

    def __init__(self, uuid: str) -> None:
        self._handle = None
        for kind in "GPU", "MIG":
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"{kind}-{uuid}")

    def readings(self) -> dict[str, Any]:
        """Those that the device gives. A MIG slice has no utilisation."""
        readings = {}
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                readings["gpu_memory_bytes"] = pynvml.nvmlDeviceGetMemoryInfo(self._handle).used
            with contextlib.suppress(pynvml.NVMLError):
                percent: Any = pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
                readings["gpu_use"] = percent / 100
        return readings
