"""Sharing the machine among trials, and running one trial's seeds in its share."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ...actors.probing.probe import EnvFacts
from ...config.fields import given
from ...config.setting import BUILT_IN_NETWORKS
from ...config.settings import Config
from ...system.child import ChildProcess, module_command
from ...system.errors import ConfigError
from ...system.machine import free_memory, own_cores, usable_cores
from ...system.processes import describe_exit
from ..monitoring.gauges import machine_has_gpu
from ..run import prepare
from .messages import SAVE_SECONDS, Finished, Orders, Score
from .space import Search

READINGS = 10
"""Of each run, for the pruner."""
_RUN_BYTES = 1 << 30
_RESCORE_SECONDS = 900.0
_OF_THE_NETWORK = ("preset", "network", "hidden", "lstm", "lstm_size")


@dataclass(frozen=True)
class Slot:
    cores: list[int]
    device: str


def machine_slots(
    config: Config, trials: int, is_large: Callable[[], bool] = lambda: True
) -> list[Slot]:
    """One for each GPU, or else for each core: separate runs lose nothing to waiting."""
    gpus = _usable_gpus() if config.device in ("auto", "cuda") else 0
    if gpus and (config.device == "cuda" or is_large()):
        return _sharing_cores([f"cuda:{index}" for index in range(gpus)], trials)
    if config.device.startswith("cuda"):
        return _sharing_cores([config.device], trials)
    return core_slots(config, trials, "cpu" if gpus else config.device)


def has_large_networks(search: Search, facts: EnvFacts) -> bool:
    """Whether any trial's update gains from a GPU. Small ones do better side by side on cores."""
    shaping = {name: x.values for name, x in search.varied.items() if name in _OF_THE_NETWORK}
    for values in itertools.product(*shaping.values()):
        with contextlib.suppress(ConfigError):  # That trial then fails, and says why.
            if gains_from_a_gpu(search.config_with(dict(zip(shaping, values, strict=True))), facts):
                return True
    return False


def gains_from_a_gpu(config: Config, facts: EnvFacts) -> bool:
    import torch

    from ...learner.trainer import is_heavy
    from ...policy.model import Model

    settings = prepare.complete(config, facts)
    if settings.network not in BUILT_IN_NETWORKS or config.init_from:
        return True  # Only running such a network could tell.
    with torch.device("meta"):
        return any(is_heavy(settings, Model(settings, own)) for own in facts.spaces.policies)


def core_slots(config: Config, trials: int, device: str) -> list[Slot]:
    if config.has_remote_pools:
        return _sharing_cores([device], trials)
    each = config.actors if isinstance(config.actors, int) else 1
    count = min(int(usable_cores()) // each, free_memory() // _RUN_BYTES) or 1
    return _sharing_cores([device] * count, trials)


def _usable_gpus() -> int:
    """The driver may list a GPU that is hidden from torch, or that its build cannot use."""
    if not machine_has_gpu():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _sharing_cores(devices: list[str], trials: int) -> list[Slot]:
    cores = own_cores()
    shares = np.array_split(cores, min(len(devices), trials, len(cores)))
    return [Slot(share.tolist(), device) for share, device in zip(shares, devices, strict=False)]


def run_folder(sweep: Path, trial: int, seed: int) -> Path:
    return sweep / f"trial-{trial}-seed-{seed}"


def rescored(config: Config, seed: int, run: Path, allow: frozenset[str]) -> Finished:
    """A finished run's score on fresh episodes. Its environment gets a process of its own."""
    settings = given(config) | dict(seed=seed, run_dir=str(run))
    orders = Orders(settings, own_cores(), allow, rescore=True)
    child = ChildProcess(module_command("launch.sweeping.trial"), orders)
    with contextlib.closing(child):
        deadline = time.monotonic() + _RESCORE_SECONDS
        while not child.channel.poll(0.1) and child.poll() is None:
            if time.monotonic() > deadline:
                return Finished(None, f"It took over {_RESCORE_SECONDS / 60:.0f} minutes.")
        with contextlib.suppress(EOFError, OSError):
            if child.channel.poll():
                return child.channel.recv()
        return Finished(None, child.output())


class RunningTrial:
    """Its seeds run one after another, so that a hopeless trial is given up in the first."""

    def __init__(
        self,
        trial: Any,
        config: Config,
        seeds: int,
        sweep: Path,
        slot: Slot,
        allow: frozenset[str],
        as_number: Callable[[Score], float],
    ) -> None:
        self.trial, self._config, self._seeds = trial, config, seeds
        self._sweep, self._slot, self._allow = sweep, slot, allow
        self._as_number = as_number
        self.scores: list[float] = []
        self.problem, self.excess = "", 0.0
        self._reported = -1
        self._child = self._start()

    def poll(self) -> str | None:
        """Its state once it has ended: complete, over_limit, pruned, failed or gpu_failed."""
        code = self._child.poll()
        with contextlib.suppress(EOFError, OSError):
            while self._child.channel.poll():
                message = self._child.channel.recv()
                if isinstance(message, Finished):
                    return self._next_seed(message)
                if self._is_hopeless(
                    message.fraction_done, score := self._as_number(message.score)
                ):
                    self.scores.append(score)
                    return "pruned"
        if code is None:
            return None
        self.problem = f"{self._child.output()}\nIts process {describe_exit(code)}.".strip()
        return "failed"

    def ask_to_end(self) -> None:
        self._child.ask_to_end()

    def close(self) -> None:
        self._child.close(SAVE_SECONDS)

    def _next_seed(self, finished: Finished) -> str | None:
        self.close()
        if finished.score is None:
            self.problem = finished.problem
            return "gpu_failed" if finished.gpu_failed else "failed"
        self.scores.append(self._as_number(finished.score))
        self.excess += finished.excess / self._seeds
        if len(self.scores) == self._seeds:
            return "over_limit" if self.excess else "complete"
        self._child = self._start()
        return None

    def _is_hopeless(self, fraction_done: float, score: float) -> bool:
        start = len(self.scores) * READINGS
        step = start + min(int(fraction_done * READINGS), READINGS - 1)
        if step <= self._reported:
            return False
        for passed in range(max(start, self._reported + 1), step + 1):
            with warnings.catch_warnings(action="ignore"):  # A resumed trial repeats its steps.
                self.trial.report(fmean([*self.scores, score]), passed)
        self._reported = step
        return self.trial.should_prune()

    def _start(self) -> ChildProcess:
        seed = self._config.seed + len(self.scores)
        run = run_folder(self._sweep, self.trial.number, seed)
        settings = given(self._config) | dict(seed=seed, run_dir=str(run), device=self._slot.device)
        orders = Orders(settings, self._slot.cores, self._allow)
        return ChildProcess(module_command("launch.sweeping.trial"), orders, learner=True)
