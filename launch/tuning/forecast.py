"""Predicting speed, memory and bandwidth from measured costs, here or on other hardware."""

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...config.resolved import Settings
from ...config.resolving import widened
from ...config.width import cost_of_width
from ...learner.server.placement import group_size, useful_actors
from ..monitoring.pipeline import UNROLL_CPU_SECONDS, Pipeline

if TYPE_CHECKING:
    from .measure import ActorCosts

_MOST_USEFUL_THREADS = 8
_THREAD_EFFICIENCY = 0.8
_CUDA_CONTEXT_BYTES = 1 << 30


def progress_rate(point: dict[str, Any]) -> float:
    """A point's steps a second, less those that only make up for its width."""
    return point["predicted_steps_per_second"] / point["steps_needed"]


@dataclass(frozen=True)
class Hardware:
    """What the user asks about. None means as on this machine."""

    cores: float | None = None
    link_mbps: float | None = None
    learner_speed: float | None = None


@dataclass(frozen=True)
class Forecaster:
    settings: Settings
    small: "ActorCosts"
    large: "ActorCosts"
    """Costs at two group sizes. At any other, each is a constant plus a share of a call's cost."""
    learner_seconds: float
    learner_cpu: float
    threads_help: bool
    weights_bytes: int
    device_memory: int
    cores: float
    link_mbps: float | None = None
    base_memory: int = 0
    actor_memory: int = 0
    """Without its environments."""
    on_gpu: bool = False

    def sized(self, actors: int) -> Settings:
        """The settings to which a run with this many actors would widen."""
        useful = min(actors, useful_actors(self.cores, self.small.cpu / self.small.seconds))
        return widened(self.settings, useful * (self.settings.envs_per_actor or 1))

    def pipeline(self, envs: int, actors: int = 1) -> Pipeline:
        small, large, settings = self.small, self.large, self.sized(actors)
        span = 1 / small.envs - 1 / large.envs
        part = max(0.0, (1 / envs - 1 / large.envs) / span) if span else 0.0
        cpu = large.cpu + part * (small.cpu - large.cpu)
        idle = max(0.0, large.seconds + part * (small.seconds - large.seconds) - cpu)
        messages = UNROLL_CPU_SECONDS / (envs * settings.unroll_steps)
        return Pipeline(
            cpu + messages / 2,
            idle,
            self.learner_seconds,
            self.learner_cpu + messages / 2,
            settings.batch_steps,
            settings.unroll_steps,
            settings.max_lag,
        )

    def envs_per_actor(self, actors: int) -> int:
        """The group size that a run with this many actors would choose."""
        share = self.pipeline(self.small.envs).cpu_share
        return group_size(self.sized(actors), min(actors, useful_actors(self.cores, share)), share)

    def point(self, actors: int, envs: int | None = None) -> dict[str, Any]:
        envs = envs or self.envs_per_actor(actors)
        limits = self.pipeline(envs, actors).limits(actors, envs, self.cores)
        if self.link_mbps:
            limits["link"] = self.link_mbps * 1e6 / 8 / max(self._bytes_per_step())
        limit = min(limits, key=limits.__getitem__)
        sized = self.sized(actors)
        at_work = min(actors, max(1, sized.env_capacity // envs))
        per_actor = self.actor_memory + envs * self.large.memory / self.large.envs
        return {
            "actors": actors,
            "envs_per_actor": envs,
            "predicted_steps_per_second": limits[limit],
            "steps_needed": cost_of_width(sized.batch_unrolls, self.settings.batch_unrolls),
            "limited_by": limit,
            "predicted_memory_bytes": round(self.base_memory + at_work * per_actor),
        }

    def curve(self) -> list[dict[str, Any]]:
        room = max(self.settings.env_capacity, self.settings.max_envs or 0)
        most = room // (self.settings.envs_per_actor or 1)
        return [self.point(actors) for actors in range(1, min(max(1, most), 1024) + 1)]

    def best(self) -> dict[str, Any]:
        """The fewest actors that give a good policy soonest, and a few more to ride out bursts."""
        curve = self.curve()
        top = max(map(progress_rate, curve))
        least = next(p for p in curve if progress_rate(p) >= 0.98 * top)
        padded = curve[min(len(curve), math.floor(1.2 * least["actors"])) - 1]
        return padded if progress_rate(padded) >= 0.98 * top else least

    def on(self, hardware: Hardware) -> tuple["Forecaster", list[str]]:
        """The same run on other hardware, and what that assumes."""
        other = dataclasses.replace(
            self, cores=hardware.cores or self.cores, link_mbps=hardware.link_mbps
        )
        assumptions = ["each core is as fast as one here, and nothing else uses it"]
        if speed := hardware.learner_speed:
            other = dataclasses.replace(other, learner_seconds=1 / speed, learner_cpu=1 / speed)
            assumptions.append(f"the learner trains {speed:,.0f} steps/s and needs one core")
        elif self.threads_help:
            threads = min(other.cores, _MOST_USEFUL_THREADS)
            gain = (1 + _THREAD_EFFICIENCY * (threads - 1)) / threads
            other = dataclasses.replace(other, learner_seconds=self.learner_cpu / (threads * gain))
            assumptions.append(
                f"the learner stays on the CPU, where up to {_MOST_USEFUL_THREADS} threads help "
                f"and each further one adds {_THREAD_EFFICIENCY:.0%} of the first"
            )
        else:
            assumptions.append("the learner is as fast as here")
        if hardware.link_mbps:
            assumptions.append("all actors are on one host behind the link, which has no delay")
        return other, assumptions

    def sizing(self) -> dict[str, Any]:
        point = self.best()
        rate, (up, down) = point["predicted_steps_per_second"], self._bytes_per_step()
        return point | {
            "cores": self.cores,
            "hours": self.settings.steps / rate / 3600 if self.settings.steps else None,
            "gpu_memory_bytes": self.device_memory + _CUDA_CONTEXT_BYTES,
            "upstream_mbps": 8e-6 * up * rate,
            "downstream_mbps_per_host": 8e-6 * down * rate,
        }

    def _bytes_per_step(self) -> tuple[float, float]:
        return self.large.bytes_per_step, self.weights_bytes / self.settings.batch_steps
