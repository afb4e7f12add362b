"""Readings of the machine: its cores and its GPU."""

import contextlib
import os
from typing import Any

import psutil
import pynvml


def busy_cpu_seconds() -> float:
    """CPU time that all programs have used on the cores this process may run on."""
    each = psutil.cpu_times(percpu=True)
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(each))
    return sum(
        each[core].user + each[core].system + each[core].nice for core in mine if core < len(each)
    )


def own_queued_seconds() -> float:
    """How long the calling thread has waited for a core; 0 where the system does not say."""
    with contextlib.suppress(OSError), open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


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
