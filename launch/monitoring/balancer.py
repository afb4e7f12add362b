"""`--actors auto`: adding and parking actors while the run goes on."""

import math
import time
from collections.abc import Callable

from ...learner.server.placement import useful_actors
from ...learner.trainer import Trainer
from .monitor import Monitor
from .pipeline import Pipeline
from .window import SATURATED, HostWindow, Window

_SETTLE_SECONDS = 1.0
_LEAST_WINDOW_SECONDS = 1.5
_HEADROOM = 1.3
_SPARE_MEMORY = 0.2


class Balancer:
    """It adds actors as soon as the learner starves, and parks them only on lasting evidence."""

    def __init__(
        self, trainer: Trainer, want_actors: Callable[[dict[str, int], float], None]
    ) -> None:
        self._trainer, self._want_actors = trainer, want_actors
        self._changed = 0.0
        self._surplus_windows = 0

    def adjust(self, monitor: Monitor) -> None:
        settings = self._trainer.algorithm.settings
        window = monitor.recent(4.0, not_before=self._changed + _SETTLE_SECONDS)
        settled = all(host.view.ready == host.view.actors for host in window.hosts)
        if not settled:
            self._changed = time.monotonic()
        pipeline = window.pipeline(settings) if settled else None
        if settings.deterministic or not pipeline or window.seconds < _LEAST_WINDOW_SECONDS:
            return
        if window.learner["batches"] < 2:
            return
        wanted = self._wanted(window, pipeline, monitor.machine.cores)
        now = {host.view.name: host.view.wanted for host in window.hosts if host.view.automatic}
        needed, present = sum(wanted.values()), sum(now.values())
        starving = window.learner_shares["wait"] > 0.04
        self._surplus_windows = self._surplus_windows + 1 if needed <= 0.7 * present else 0
        if (needed > present and starving) or self._surplus_windows >= 3:
            self._want_actors(wanted, pipeline.cpu_share)
            self._changed, self._surplus_windows = time.monotonic(), 0

    def _wanted(self, window: Window, pipeline: Pipeline, cores: float) -> dict[str, int]:
        """Enough actors to fill the learner. Other hosts come first, to leave it its own cores."""
        fixed = sum(host.view.actors for host in window.hosts if not host.view.automatic)
        size = self._trainer.settings.envs_per_actor or 1
        needed = pipeline.actors_for(_HEADROOM * pipeline.learner_rate)
        # A step costs more in a wider run, so each widening is measured before the next.
        left = min(needed, pipeline.env_capacity // size) - fixed
        wanted = {}
        hosts = [host for host in window.hosts if host.view.automatic]
        hosts.sort(key=lambda host: (host.view.local, host.view.cores))
        for rank, host in enumerate(hosts):
            sharing = 1 if host.view.local else sum(not h.view.local for h in hosts[rank:])
            count = min(-(-left // sharing), self._most(host, window, pipeline, cores))
            wanted[host.view.name] = max(1, count)
            left -= wanted[host.view.name]
        return wanted

    def _most(self, host: HostWindow, window: Window, pipeline: Pipeline, cores: float) -> int:
        view = host.view
        most = useful_actors(view.cores, pipeline.cpu_share)
        if view.local:  # These cores also pay for the update.
            affordable_rate = cores / (pipeline.actor_cpu + pipeline.learner_cpu)
            most = min(most, pipeline.actors_for(_HEADROOM * affordable_rate))
        # A simulator in a child process looks idle, yet fills the cores all the same.
        if view.local and window.learner["busy"] > SATURATED * cores * window.seconds:
            most = min(most, max(view.actors, math.ceil(cores)))
        if view.status.actor_memory:
            affordable = int(
                (1 - _SPARE_MEMORY) * view.status.free_memory / view.status.actor_memory
            )
            most = min(most, view.actors + affordable)
        return most
