"""What a run did over a stretch of time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...config.resolved import Settings
from ...system.timing import since
from .pipeline import Pipeline

if TYPE_CHECKING:
    from ...learner.server.server import HostView

ACTOR_PHASES = ("env", "inference", "encode", "weights", "wait")
LEARNER_PHASES = ("update", "publish", "report", "save", "wait")
SATURATED = 0.85
"""Cores that are busy for this share of the time count as full."""


@dataclass(frozen=True)
class Machine:
    cores: float
    visible_cores: int
    quota: float | None = None
    on_gpu: bool = False
    unused_gpu: str | None = None
    """Why the learner is on the CPU although the machine has a GPU."""
    gpu_helps: bool = False
    could_use_sac: bool = False
    """Whether the run's spaces and settings allow it."""


@dataclass(frozen=True)
class Sample:
    """Running totals at one moment."""

    time: float
    learner: dict[str, float]
    """Its phases, and steps, batches, cpu, queued and busy (the machine's CPU seconds)."""
    hosts: list["HostView"]


@dataclass(frozen=True)
class HostWindow:
    view: "HostView"
    amounts: dict[str, float]

    def __getitem__(self, key: str) -> float:
        return self.amounts.get(key, 0.0)

    @property
    def working_seconds(self) -> float:
        return sum(self[phase] for phase in ACTOR_PHASES if phase != "wait")


class Window:
    def __init__(self, first: Sample, last: Sample) -> None:
        self.began = first.time
        self.seconds = max(last.time - first.time, 1e-9)
        self.learner = dict.fromkeys(LEARNER_PHASES, 0.0) | since(last.learner, first.learner)
        before = {host.pool: host.totals for host in first.hosts}
        self.hosts = []
        for host in last.hosts:
            amounts = since(host.totals, before.get(host.pool, {}))
            rejoined = any(amount < 0 for amount in amounts.values())
            self.hosts.append(HostWindow(host, host.totals if rejoined else amounts))
        self.local = next((host for host in self.hosts if host.view.local), None)
        self.remote = [host for host in self.hosts if not host.view.local]

    def total(self, key: str) -> float:
        return sum(host[key] for host in self.hosts)

    @property
    def rate(self) -> float:
        return self.learner["steps"] / self.seconds

    @property
    def actors(self) -> int:
        return sum(host.view.actors for host in self.hosts)

    @property
    def learner_shares(self) -> dict[str, float]:
        return _shares({phase: self.learner[phase] for phase in LEARNER_PHASES})

    @property
    def actor_shares(self) -> dict[str, float]:
        return _shares({phase: self.total(phase) for phase in ACTOR_PHASES})

    @property
    def local_cpu(self) -> float:
        """The cores that the learner and the local actors used."""
        return (self.learner["cpu"] + (self.local["cpu"] if self.local else 0.0)) / self.seconds

    def pipeline(self, settings: Settings) -> Pipeline | None:
        """The costs that this window shows, if both sides did some work in it."""
        made, trained = self.total("steps"), self.learner["steps"]
        if not made or not trained or not self.total("cpu"):
            return None
        working = sum(host.working_seconds for host in self.hosts)
        busy = self.seconds - self.learner["wait"]
        return Pipeline(
            actor_cpu=self.total("cpu") / made,
            actor_idle=max(0.0, working - self.total("cpu") - self.total("queued")) / made,
            learner_seconds=max(busy - self.learner["queued"], 0.5 * busy, 1e-9) / trained,
            learner_cpu=self.learner["cpu"] / trained,
            batch_steps=settings.batch_steps,
            unroll_steps=settings.unroll_steps,
            max_lag=settings.max_lag,
        )


def _shares(seconds: dict[str, float]) -> dict[str, float]:
    total = sum(seconds.values()) or 1.0
    return {phase: value / total for phase, value in seconds.items()}
