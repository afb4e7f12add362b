"""Readings of the machine: its cores and its GPU."""

import contextlib
import os
from typing import Any

import psutil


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


class Gpu:
    """One GPU through NVML: the one with this UUID, or else the first."""

    def __init__(self, uuid: str | None) -> None:
        import pynvml

        self._nvml: Any = pynvml
        self._handle = None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            by_uuid, by_index = pynvml.nvmlDeviceGetHandleByUUID, pynvml.nvmlDeviceGetHandleByIndex
            self._handle = by_uuid(f"GPU-{uuid}") if uuid else by_index(0)

    @property
    def present(self) -> bool:
        return self._handle is not None

    def readings(self) -> dict[str, float]:
        readings = {}
        with contextlib.suppress(self._nvml.NVMLError):
            if self._handle is not None:
                readings["gpu_memory_bytes"] = self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used
                readings["gpu_use"] = (
                    self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu / 100
                )
        return readings
