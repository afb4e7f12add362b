"""What else is wrong with a run, beside what limits it."""

from collections.abc import Mapping

from ...config.resolved import Settings
from ...learner.server.placement import useful_actors
from .window import SATURATED, Machine, Window

# Pong loses nothing at a lag of 4, and is slower at 8, where lag_kl is 0.07 or more.
_HARMLESS_LAG, _HARMFUL_LAG_KL = 4, 0.05


def find_warnings(
    window: Window, settings: Settings, machine: Machine, averages: Mapping[str, float]
) -> dict[str, str]:
    warnings = {}
    pipeline = window.pipeline(settings)
    for host in window.hosts:
        view = host.view
        where = "" if view.local else f" on {view.name}"
        useful = useful_actors(view.cores, pipeline.cpu_share) if pipeline else view.wanted
        if view.wanted > max(useful + 1, 1.5 * useful) and not view.automatic:
            warnings["oversubscribed"] = (
                f"{view.wanted} actors{where} are too many for {view.cores:g} cores: {useful} keep "
                f"them full, and more only take turns. {view.wanted - view.actors} are parked."
            )
        elif view.actors and view.wanted > view.actors:
            warnings["parked"] = (
                f"{view.wanted - view.actors} actors{where} are parked, because their data would "
                "be too old. A larger --batch-steps or --max-lag would put them to work."
            )
        if host["dropped_steps"] > max(0.2 * host["delivered_steps"], settings.unroll_steps):
            share = min(1.0, host["dropped_steps"] / max(1.0, host["delivered_steps"]))
            warnings["slow_host"] = (
                f"{share:.0%} of the data from {view.name} arrives too old and is dropped. "
                f"Raise --max-lag{', or do without that host' * (len(window.hosts) > 1)}."
            )
    busy = window.learner["busy"] / window.seconds
    others = busy - window.local_cpu
    full = machine.cores == machine.visible_cores and busy > SATURATED * machine.cores
    if pipeline and window.local and full and others > machine.cores / 3:
        warnings["other_processes"] = (
            f"Other programs, or processes that the simulator started, use {others:.1f} of this "
            f"machine's {machine.cores:g} cores."
        )
    if machine.unused_gpu:
        warnings["cpu_fallback"] = f"This machine has a GPU, but {machine.unused_gpu}."
    if averages.get("lag", 0) > _HARMLESS_LAG and averages.get("lag_kl", 0) > _HARMFUL_LAG_KL:
        warnings["lag"] = (
            f"Lag averages {averages['lag']:.1f} batches and the acting policy is far from the "
            f"learner's (KL {averages['lag_kl']:.2f}), which slows learning. "
            f"Set --max-lag to {_HARMLESS_LAG} or less, and raise --batch-steps to keep the actors."
        )
    return warnings
