"""Saying what limits a run, on what evidence, and which one change helps most."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...config.resolved import Settings
from ...config.resolving import widened
from ...config.width import cost_of_width
from ...learner.algorithms.named import needs_of
from ...learner.server.placement import group_size, useful_actors
from ..display.numbers import counted
from .pipeline import UNROLL_CPU_SECONDS, Pipeline
from .warnings import find_warnings
from .window import SATURATED, Machine, Window

_WAITING = 0.2  # A side that waits for more than this share of its time is not the limit.
_IN_STEP = 1 / 3  # Actors that fill every batch may wait this much for the slowest among them.
_WORTHWHILE = 1.1
_MOSTLY_IDLE = 0.8
_SLOW_FOR_SAC = 2000  # steps/s. Beyond this, no learner keeps up with SAC's default ratio.
_FURTHEST = 8  # Among many more processes caches are cold, and the measured costs no longer hold.
_MOST_CALL_SECONDS = 1e-4  # Beyond this, inference is arithmetic, which grows with the group.


@dataclass(frozen=True)
class Advice:
    text: str
    gain: float | None = None
    change: dict[str, Any] = field(default_factory=dict)
    """Settings to change, or `cores` for a larger machine."""


@dataclass(frozen=True)
class Verdict:
    bottleneck: str
    cause: str
    evidence: str
    advice: Advice | None = None
    warnings: dict[str, str] = field(default_factory=dict)

    def as_metrics(self) -> dict[str, Any]:
        advice = self.advice or Advice("")
        gain = f" ({advice.gain:.1f}x)" if advice.gain else ""
        return {
            "cause": self.cause,
            "text": self.evidence + (f" {advice.text}{gain}." if advice.text else ""),
            "expected_gain": advice.gain,
            "change": advice.change,
            "warnings": self.warnings,
        }


def judge(
    window: Window, settings: Settings, machine: Machine, averages: Mapping[str, float]
) -> Verdict:
    verdict = _Case(window, settings, machine).verdict()
    return dataclasses.replace(verdict, warnings=find_warnings(window, settings, machine, averages))


class _Case:
    def __init__(self, window: Window, settings: Settings, machine: Machine) -> None:
        self.window, self.settings, self.machine = window, settings, machine
        self.needs = needs_of(settings.algo)
        self.learner_wait = window.learner_shares["wait"]
        self.actor_wait = window.actor_shares["wait"]
        self.waits = (
            f"the learner waits {self.learner_wait:.0%} of the time "
            f"and actors {self.actor_wait:.0%}"
        )

    def verdict(self) -> Verdict:
        window, machine = self.window, self.machine
        if not window.hosts:
            return Verdict("actors", "no_actors", "No pool has joined, so the learner has no data.")
        # During a long update, actors that have used their credits do nothing for a whole window.
        begun = any(x.working_seconds or x.view.totals.get("delivered_steps") for x in window.hosts)
        if not begun and not window.rate:
            return Verdict("actors", "starting", "The actors are building their environments.")
        pipeline = window.pipeline(self.settings)
        if pipeline is None:
            if self.learner_wait < 0.5:
                return Verdict("learner", "learner", "The learner limits this run.")
            if self.settings.dials_in:
                return Verdict("actors", "simulator", "The run waits for simulators.")
            return self._actors_limit(Advice("More --actors would step environments side by side"))
        if self.learner_wait > _WAITING and self.actor_wait > _WAITING and not self._saturated():
            return self._both_wait(pipeline)
        if self._saturated() and machine.quota and machine.quota < machine.visible_cores:
            return self._quota(pipeline)
        learner_share = pipeline.learner_cpu / (pipeline.learner_cpu + pipeline.actor_cpu)
        if self._saturated() and self.learner_wait > _WAITING and learner_share > 0.5:
            return self._learner_limits(pipeline)  # It waits only while it lends actors its cores.
        if self.learner_wait > _WAITING:
            return self._actors_limit(self._more_supply(pipeline))
        starved = window.total("queued") > _WAITING * window.seconds * window.actors
        if self.actor_wait > _WAITING or (starved and learner_share > 0.5):
            return self._learner_limits(pipeline)
        return Verdict(
            "balanced",
            "balanced",
            f"Both sides are busy: {self.waits}.",
            Advice("Only more cores together with a cheaper update would help"),
        )

    def _saturated(self) -> bool:
        busy = max(self.window.local_cpu, self._others_busy())
        return self.window.local is not None and busy > SATURATED * self.machine.cores

    def _others_busy(self) -> float:
        """Cores in use by anything, where those are the cores that this run is confined to."""
        confined = self.machine.cores == self.machine.visible_cores
        return self.window.learner["busy"] / self.window.seconds if confined else 0.0

    def _actors_limit(self, advice: Advice) -> Verdict:
        shares = self.window.actor_shares
        phase = max(("env", "inference", "weights", "encode"), key=shares.__getitem__)
        cause, place = {
            "env": ("simulator", "in the environment (env.step)"),
            "inference": ("inference", "in the policy's inference"),
            "weights": ("inference", "in loading weights"),
            "encode": ("inference", "in encoding observations"),
        }[phase]
        evidence = (
            f"Actors limit this run: the learner waits {self.learner_wait:.0%} of the time, and "
            f"{shares[phase]:.0%} of an actor's time is {place}."
        )
        if cause == "simulator" and self.learner_wait > _MOSTLY_IDLE:
            serves = self.machine.could_use_sac and self.window.rate < _SLOW_FOR_SAC
            use = self.needs.use_for_idle_time(self.settings, sac_would_serve=serves)
            evidence = f"{evidence} {use}".rstrip()
        return Verdict("actors", cause, evidence, advice)

    def _more_supply(self, pipeline: Pipeline) -> Advice:
        """More actors if these cores and this batch can use them; else what stands in the way."""
        window, settings, cores = self.window, self.settings, self.machine.cores
        if settings.dials_in:
            return Advice("More simulators, or more agents in each, would fill the learner")
        local = window.local.view.actors if window.local else 0
        remote_rate = sum(host["steps"] for host in window.remote) / window.seconds
        room = max(pipeline.env_capacity, settings.max_envs or 0)
        if window.local and not settings.deterministic:
            most = min(room, useful_actors(cores, pipeline.cpu_share))
            most = min(most, _FURTHEST * max(local, math.ceil(cores)))
            rates = {}
            for n in range(1, max(local, most) + 1):
                wide = widened(settings, n * (settings.envs_per_actor or 1))
                size = group_size(wide, n, pipeline.cpu_share)
                rate = self._regrouped(pipeline, size).sized(wide).rate(n, size, cores, remote_rate)
                rates[n] = rate / cost_of_width(wide.batch_unrolls, settings.batch_unrolls)
            best = min(n for n, rate in rates.items() if rate >= 0.97 * max(rates.values()))
            now = max(window.rate, rates.get(local, 0.0))
            if best > local and (gain := rates[best] / now) > _WORTHWHILE:
                return Advice(f"--actors {best} would help most", gain, {"actors": best})
        gain = pipeline.learner_rate / window.rate
        needed = pipeline.actors_for(pipeline.learner_rate)
        size = settings.envs_per_actor or 1
        overlapping = settings.max_lag * pipeline.env_capacity / (settings.max_lag + 1)
        overlapping = max(overlapping, settings.max_envs or 0)
        if (window.actors + 1) * size > overlapping and not self._saturated():
            if window.local and not window.remote:
                gain = min(gain, cores / window.local_cpu)
            batch, actors = 2 * settings.batch_steps, 2 * window.actors
            return Advice(
                f"The batch has no room for more actors: --batch-steps {batch} with "
                f"--actors {actors} would put twice as many to work",
                min(2.0, gain),
                {"batch_steps": batch, "actors": actors},
            )
        more = max(1, math.ceil((needed - window.actors) * pipeline.cpu_share))
        wider = "" if needed * size <= room else ", with a larger --batch-steps,"
        return Advice(
            f"About {counted(more, 'more actor core')}{wider} would fill the learner",
            gain,
            {"cores": math.ceil(cores + more)},
        )

    def _regrouped(self, pipeline: Pipeline, size: int) -> Pipeline:
        """The costs with groups of this size, which share each call of the policy."""
        window = self.window
        now = max(1, window.hosts[0].view.envs_per_actor)
        call = min(now * window.total("inference") / window.total("steps"), _MOST_CALL_SECONDS)
        extra = (call + UNROLL_CPU_SECONDS / self.settings.unroll_steps) * max(
            0, 1 / size - 1 / now
        )
        return dataclasses.replace(pipeline, actor_cpu=pipeline.actor_cpu + extra)

    def _learner_limits(self, pipeline: Pipeline) -> Verdict:
        window, settings = self.window, self.settings
        share = pipeline.learner_cpu / (pipeline.learner_cpu + pipeline.actor_cpu)
        evidence = f"The learner limits this run: actors wait {self.actor_wait:.0%} of the time."
        if self.actor_wait <= _WAITING or self.learner_wait > _WAITING:
            evidence = f"The learner limits this run: the cores are full, and it uses {share:.0%}."
        advice = Advice("A GPU for the learner would help most")
        if self.machine.on_gpu or not self.machine.gpu_helps:
            advice = Advice("Larger batches and minibatches would make each step cheaper")
        if reuse := self.needs.reuse(settings):
            name, fewer, cost = reuse
            update = window.learner["update"] / (window.seconds - window.learner["wait"])
            factor = 1 - update * (1 - cost)
            cheaper = dataclasses.replace(
                pipeline,
                learner_seconds=pipeline.learner_seconds * factor,
                learner_cpu=pipeline.learner_cpu * factor,
            )
            if (gain := self._rate(cheaper) / self._rate(pipeline)) > _WORTHWHILE:
                gpu = "Without a GPU, " * (self.machine.gpu_helps and not self.machine.on_gpu)
                flag = f"--{name.replace('_', '-')} {fewer:g}"
                text = f"{gpu}{flag} would be faster, though it learns less per step"
                advice = Advice(text, gain, {name: fewer})
        return Verdict("learner", "learner", evidence, advice)

    def _rate(self, pipeline: Pipeline) -> float:
        """The model's rate for the actors that there are now."""
        window = self.window
        local, size = window.local.view.actors if window.local else 0, window.hosts[0].view
        remote_rate = (window.actors - local) / pipeline.actor_seconds
        return pipeline.rate(local, max(1, size.envs_per_actor), self.machine.cores, remote_rate)

    def _both_wait(self, pipeline: Pipeline) -> Verdict:
        window, settings = self.window, self.settings
        waits = self.waits
        gain = 1 / max(1 - self.learner_wait, 1 - self.actor_wait)
        linked = [host for host in window.remote if host["transfers"]]
        slowest = max(linked, key=lambda h: h["transfer_seconds"] / h["transfers"], default=None)
        batch_seconds = settings.batch_steps / window.rate
        if (
            slowest
            and (took := slowest["transfer_seconds"] / slowest["transfers"]) > batch_seconds / 4
        ):
            megabits = 8e-6 * slowest["bytes_down"] / window.seconds
            return Verdict(
                "network",
                "link",
                f"The network limits this run: {waits}, and weights take {took * 1000:,.0f} ms to "
                f"reach {slowest.view.name} ({megabits:.2g} Mbit/s).",
                Advice(
                    "A faster link would help most; a larger --batch-steps needs less of it", gain
                ),
            )
        if self.learner_wait > 1 - _WAITING and self.actor_wait < _IN_STEP:
            return self._actors_limit(self._more_supply(pipeline))
        lag = max(2, 2 * settings.max_lag)
        roomier = dataclasses.replace(pipeline, max_lag=lag)
        gain = min(gain, max(self._rate(roomier) / window.rate, 1.0))
        return Verdict(
            "actors" if self.learner_wait > self.actor_wait else "learner",
            "max_lag",
            f"The two sides take turns: {waits}, since max_lag is {settings.max_lag}.",
            Advice(f"--max-lag {lag} would let them overlap", gain, {"max_lag": lag}),
        )

    def _quota(self, pipeline: Pipeline) -> Verdict:
        machine = self.machine
        side = "actors" if pipeline.actor_cpu > pipeline.learner_cpu else "learner"
        cores = machine.visible_cores
        # Being throttled looks like waiting, so the costs are taken from CPU time alone.
        unthrottled = dataclasses.replace(
            pipeline,
            actor_idle=0.0,
            learner_seconds=min(pipeline.learner_seconds, pipeline.learner_cpu),
        )
        used = min(self.window.local_cpu, machine.cores)
        actors = cores if self.settings.actors == "auto" else self.window.actors
        rate = unthrottled.rate(actors, group_size(self.settings, actors, 1.0), cores)
        return Verdict(
            side,
            "quota",
            f"A CPU quota limits this run: it uses {round(used, 2):g} of the "
            f"{machine.cores:g} cores that it may, on a machine with {cores}.",
            Advice(
                f"Raising the quota to {cores} cores would help most",
                min(rate / self.window.rate, cores / self.window.local_cpu),
                {"cores": cores},
            ),
        )
