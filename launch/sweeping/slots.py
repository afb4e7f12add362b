"""Sharing the machine among trials, and running one trial's seeds in its share."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ...protocol.config.fields import given
from ...protocol.config.settings import Config
from ...protocol.system.child import ChildProcess, module_command
from ...protocol.system.machine import free_memory, usable_cores
from ...protocol.system.processes import describe_exit
from ..monitoring.gauges import machine_has_gpu
from .messages import SAVE_SECONDS, Finished, Orders, Reading

READINGS = 10
"""Of each run, for the pruner."""
_RUN_BYTES = 1 << 30


@dataclass(frozen=True)
class Slot:
    cores: list[int]
    device: str


def machine_slots(config: Config, trials: int) -> list[Slot]:
    """One for each GPU, or else for each core: separate runs lose nothing to waiting."""
    devices = [config.device]
    if config.device in ("auto", "cuda") and machine_has_gpu():
        import torch

        count = torch.cuda.device_count()
        devices = [f"cuda:{index}" for index in range(count)] if count > 1 else devices
    elif not config.device.startswith("cuda") and not config.has_remote_pools:
        each = config.actors if isinstance(config.actors, int) else 1
        devices *= min(int(usable_cores()) // each, free_memory() // _RUN_BYTES) or 1
    cores = sorted(os.sched_getaffinity(0))
    shares = np.array_split(cores, min(len(devices), trials, len(cores)))
    return [Slot(share.tolist(), device) for share, device in zip(shares, devices, strict=False)]


def run_folder(sweep: Path, trial: int, seed: int) -> Path:
    return sweep / f"trial-{trial}-seed-{seed}"


class RunningTrial:
    """Its seeds run one after another, so that a hopeless trial is given up in the first."""

    def __init__(
        self, trial: Any, config: Config, seeds: int, sweep: Path, slot: Slot, allow: frozenset[str]
    ) -> None:
        self.trial, self._config, self._seeds = trial, config, seeds
        self._sweep, self._slot, self._allow = sweep, slot, allow
        self.scores: list[float] = []
        self.problem = ""
        self._reported = -1
        self._child = self._start()

    def poll(self) -> str | None:
        """Its state once it has ended: complete, pruned or failed."""
        code = self._child.poll()
        with contextlib.suppress(EOFError, OSError):
            while self._child.channel.poll():
                message = self._child.channel.recv()
                if isinstance(message, Finished):
                    return self._next_seed(message)
                if self._is_hopeless(message):
                    self.scores.append(message.score)
                    return "pruned"
        if code is None:
            return None
        self.problem = f"{self._child.output()}\nIts process {describe_exit(code)}.".strip()
        return "failed"

    def close(self) -> None:
        self._child.close(SAVE_SECONDS)

    def _next_seed(self, finished: Finished) -> str | None:
        self.close()
        if finished.score is None:
            self.problem = finished.problem
            return "failed"
        self.scores.append(finished.score)
        if len(self.scores) == self._seeds:
            return "complete"
        self._child = self._start()
        return None

    def _is_hopeless(self, reading: Reading) -> bool:
        start = len(self.scores) * READINGS
        step = start + min(int(reading.fraction_done * READINGS), READINGS - 1)
        if step <= self._reported:
            return False
        for passed in range(max(start, self._reported + 1), step + 1):
            with warnings.catch_warnings(action="ignore"):  # A resumed trial repeats its steps.
                self.trial.report(fmean([*self.scores, reading.score]), passed)
        self._reported = step
        return self.trial.should_prune()

    def _start(self) -> ChildProcess:
        seed = self._config.seed + len(self.scores)
        run = run_folder(self._sweep, self.trial.number, seed)
        settings = given(self._config) | dict(seed=seed, run_dir=str(run), device=self._slot.device)
        orders = Orders(settings, self._slot.cores, self._allow)
        return ChildProcess(module_command("launch.sweeping.trial"), orders, learner=True)
