"""A small model of the pipeline: from costs per step to steps per second."""

import math
from dataclasses import dataclass, replace

from ...config.resolved import Settings

UNROLL_CPU_SECONDS = 4e-4  # for the messages of one unroll, in its actor, pool and learner


@dataclass(frozen=True)
class Pipeline:
    """Every cost is in seconds for one trained step, on a core that is not shared."""

    actor_cpu: float
    actor_idle: float
    """Time that an actor spends waiting for its simulator, and not for a core."""
    learner_seconds: float
    learner_cpu: float
    """Includes receiving and publishing."""
    batch_steps: int
    unroll_steps: int
    max_lag: int

    @property
    def actor_seconds(self) -> float:
        return self.actor_cpu + self.actor_idle

    @property
    def cpu_share(self) -> float:
        return self.actor_cpu / self.actor_seconds

    @property
    def learner_rate(self) -> float:
        return 1 / self.learner_seconds

    @property
    def env_capacity(self) -> int:
        return (self.max_lag + 1) * self.batch_steps // self.unroll_steps

    def sized(self, settings: Settings) -> "Pipeline":
        return replace(self, batch_steps=settings.batch_steps, unroll_steps=settings.unroll_steps)

    def limits(
        self, actors: int, envs_per_actor: int, cores: float, remote_rate: float = 0.0
    ) -> dict[str, float]:
        """The rate that each resource allows. `remote_rate` is what other hosts can supply."""
        actors = min(actors, max(1, self.env_capacity // envs_per_actor))
        unroll_seconds = (
            min(self.unroll_steps * envs_per_actor, self.batch_steps) * self.actor_seconds
        )
        # Only max_lag + 1 batches are ever under way, and each is first made and then trained on.
        round_trip = unroll_seconds + self.batch_steps * self.learner_seconds
        shared = (cores + remote_rate * self.actor_cpu) / (self.actor_cpu + self.learner_cpu)
        return {
            "actors": actors / self.actor_seconds + remote_rate,
            "learner": self.learner_rate,
            "cores": shared,
            "lag": (self.max_lag + 1) * self.batch_steps / round_trip,
        }

    def rate(self, actors: int, envs_per_actor: int, cores: float, remote_rate: float = 0) -> float:
        return min(self.limits(actors, envs_per_actor, cores, remote_rate).values())

    def actors_for(self, rate: float) -> int:
        return max(1, math.ceil(rate * self.actor_seconds))
