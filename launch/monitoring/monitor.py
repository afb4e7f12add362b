"""Sampling a run's timers and counters, and turning them into lines of metrics."""

import dataclasses
import time
from collections import deque
from typing import Any

import psutil
import torch

from ...learner.algorithms.sac_needs import could_use_sac
from ...learner.learner import Learner
from ...learner.server.server import Server
from ...learner.trainer import is_heavy
from ...system.machine import cpu_quota, own_queued_seconds, usable_cores, visible_cores
from .gauges import Gpu, busy_cpu_seconds, machine_has_gpu
from .learning import judge_learning
from .steady import SteadyVerdict
from .verdict import Verdict, judge
from .window import Machine, Sample, Window

_WINDOW_SECONDS = 10.0
_WINDOW_BATCHES = 4
_MOST_SAMPLES = 300


class Monitor:
    def __init__(
        self, learner: Learner, server: Server, why_no_gpu: str | None, *, zero_sum: bool
    ) -> None:
        self._learner, self._server, self._zero_sum = learner, server, zero_sum
        self._steady = SteadyVerdict()
        device = learner.trainer.device
        on_gpu = device.type == "cuda"
        self._gpu = Gpu(str(torch.cuda.get_device_properties(device).uuid)) if on_gpu else None
        self.machine = Machine(
            cores=usable_cores(),
            visible_cores=visible_cores(),
            quota=cpu_quota(),
            on_gpu=on_gpu,
            unused_gpu=why_no_gpu if why_no_gpu and machine_has_gpu() else None,
            gpu_helps=is_heavy(learner.settings, learner.trainer.model),
            could_use_sac=could_use_sac(learner.settings, learner.trainer.model.spaces),
        )
        self._samples = deque([self._sample()], maxlen=_MOST_SAMPLES)
        self._warm_start: Sample | None = None
        self._conclusion: dict[str, Any] | None = None
        self._averages: dict[str, float] = {}

    def note_warm(self) -> None:
        """Start measuring afresh once the first batches, which are not typical, are through."""
        if self._warm_start is None and self._learner.warm:
            self._warm_start = self._sample()
            self._samples = deque([self._warm_start], maxlen=_MOST_SAMPLES)

    def recent(self, seconds: float = _WINDOW_SECONDS, not_before: float = 0.0) -> Window:
        """The shortest window to the latest sample that has this length and a few batches."""
        last = first = self._samples[-1]
        for sample in reversed(self._samples):
            if sample.time < not_before:
                break
            first = sample
            batches = last.learner["batches"] - first.learner["batches"]
            if last.time - first.time >= seconds and batches >= _WINDOW_BATCHES:
                break
        return Window(first, last)

    def conclusion(self) -> dict[str, Any]:
        """The verdicts on the whole run."""
        if self._conclusion is None:
            window = Window(self._warm_start or self._samples[0], self._sample())
            overall = judge(window, self._learner.settings, self.machine, self._averages)
            self._conclusion = self._verdicts(self._steady.conclude(overall))
        return self._conclusion

    def metrics(self, *, last: bool = False) -> dict[str, Any]:
        learner = self._learner
        self._samples.append(self._sample())
        window, fresh = self.recent(), learner.take_averages()
        while self._samples[0].time < window.began:  # With many hosts, each sample is large.
            self._samples.popleft()
        self._averages |= fresh
        verdict = judge(window, learner.settings, self.machine, self._averages)
        early = self._warm_start is None or window.seconds < _WINDOW_SECONDS / 2
        verdicts = (
            self.conclusion() if last else self._verdicts(self._steady.follow(verdict, early=early))
        )
        rate = window.rate if learner.progress.timed_steps else learner.progress.steps_per_second
        memory = psutil.Process().memory_info().rss
        if window.local:
            status = window.local.view.status
            memory += status.pool_memory + window.local.view.actors * status.actor_memory
        hosts = {
            host.view.name: {
                "actors": host.view.actors,
                "parked_actors": host.view.wanted - host.view.actors,
                "envs_per_actor": host.view.envs_per_actor,
                "steps_per_second": host["delivered_steps"] / window.seconds,
                "dropped_steps": host.view.totals.get("dropped_steps", 0),
                "actor_memory_bytes": host.view.status.actor_memory,
                "bytes_up_per_second": host["bytes_up"] / window.seconds,
                "bytes_down_per_second": host["bytes_down"] / window.seconds,
            }
            for host in window.hosts
        }
        gpu = self._gpu.readings() if self._gpu else {}
        return (
            learner.progress.figures()
            | fresh
            | gpu
            | verdicts
            | {
                "steps_per_second": rate,
                "seconds_left": self._seconds_left(window.rate),
                "actors": window.actors,
                "learner_threads": torch.get_num_threads(),
                "learner_time": window.learner_shares,
                "actor_time": window.actor_shares,
                "cpu_use": min(1.0, window.local_cpu / self.machine.cores),
                "memory_bytes": memory,
                "hosts": hosts,
            }
        )

    def _verdicts(self, speed: Verdict) -> dict[str, Any]:
        learner = self._learner
        spaces = learner.trainer.model.spaces
        learning = judge_learning(
            learner.progress, learner.settings, spaces, zero_sum=self._zero_sum
        )
        return {
            "bottleneck": speed.bottleneck,
            "verdict": speed.as_metrics() | {"learning": dataclasses.asdict(learning)},
        }

    def _seconds_left(self, rate: float) -> float | None:
        settings, progress = self._learner.settings, self._learner.progress
        left = [settings.seconds - progress.seconds] if settings.seconds else []
        left += [(settings.steps - progress.steps) / rate] if settings.steps and rate else []
        return max(0.0, min(left)) if left else None

    def _sample(self) -> Sample:
        learner = self._learner
        snapshot = self._server.snapshot()
        learner.progress.counts = snapshot.counts
        totals = learner.timer.totals() | {
            "steps": learner.progress.steps,
            "batches": learner.progress.version,
            "cpu": time.process_time(),
            "queued": own_queued_seconds(),
            "busy": busy_cpu_seconds(),
        }
        return Sample(time.monotonic(), totals, snapshot.hosts)
