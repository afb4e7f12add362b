"""A run's counters and scores, which every checkpoint carries."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from ..protocol.config.resolved import Settings
from ..protocol.errors import ConfigError
from ..protocol.spaces.space import Spaces
from ..protocol.wire.messages import Call
from .data.batch import Batch
from .scores.curve import Curve
from .scores.rating import Rating
from .scores.returns import MEAN_EPISODES, RECENT_EPISODES, LatestReturns, latest

_SIGNS = ("entropy", "kl", "explained_variance", "value_size", "reward_share", "cut_share")
_SIGN_RATE = 0.1


@dataclass
class Progress:
    steps: int = 0
    version: int = 0
    """Also the number of batches trained on."""
    seconds: float = 0.0
    resumes: int = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    """These two leave out start-up and the first two batches, of each resumption too."""
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[float] = field(default_factory=list)
    best_return: float | None = None
    lag_sum: float = 0.0
    lag_max: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """dropped_steps, invalid_steps, bad_messages and actor_restarts."""
    tasks: dict[str, LatestReturns] = field(default_factory=dict)
    roles: dict[str, LatestReturns] = field(default_factory=dict)
    rating: Rating | None = None
    best_scores: dict[str, float] = field(default_factory=dict)
    """The best policy's rating or evaluation, where one of those chooses it."""
    episode_info: dict[str, list[float]] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    """One for each task."""
    signs: dict[str, float] = field(default_factory=dict)
    """Running means of some statistics, with first_entropy and highest_kl."""
    overrides: dict[str, float] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    """These two are what a callback has set and called."""

    def prepare(self, settings: Settings, spaces: Spaces) -> None:
        """Make room for the scores that this run has. A resumed one keeps what it can."""
        tasks = settings.tasks if len(settings.tasks) > 1 else ()
        self.tasks = {name: self.tasks.get(name, LatestReturns()) for name in tasks}
        sizes = Counter(agent.role for agent in spaces.agents)
        self.roles = {role: self.roles.get(role, LatestReturns(n)) for role, n in sizes.items()}
        self.rating = (self.rating or Rating()) if settings.self_play else None
        if len(self.curves) != len(settings.tasks):
            self.curves = [Curve(not (self.steps or settings.init_from)) for _ in settings.tasks]

    def forget_returns(self) -> None:
        """For a run that goes on in another environment."""
        self.returns, self.lengths, self.episode_info, self.curves = [], [], {}, []
        self.best_return, self.best_scores = None, {}
        for part in self._parts:
            part.returns = []

    def record(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, str_keys=True)

    @staticmethod
    def stored(record: dict[str, Any]) -> "Progress":
        try:
            return msgspec.convert(record, Progress, str_keys=True)
        except msgspec.ValidationError as error:
            raise ConfigError(f"The checkpoint's counters are damaged: {error}.") from None

    def goal_reached(self, settings: Settings) -> str | None:
        """The name of the setting that ends the run, once one does."""
        score, aim = self.proven_return, settings.stop_at_return
        if score is not None and aim is not None and score >= aim:
            return "stop_at_return"
        if settings.steps is not None and self.steps >= settings.steps:
            return "steps"
        return "seconds" if settings.seconds and self.seconds >= settings.seconds else None

    def add(self, batches: Sequence[Batch]) -> None:
        """Count one update, with a batch for each policy that had rows in it."""
        lags = np.concatenate([batch.lags for batch in batches])
        episodes = np.concatenate([batch.episodes for batch in batches])
        task_steps = np.sum([batch.task_steps for batch in batches], 0).tolist()
        headers = [header for batch in batches for header in batch.headers]
        self.steps += sum(task_steps)
        self.version += 1
        self.lag_sum += float(lags.mean())
        self.lag_max = max(self.lag_max, int(lags.max()))
        self.episodes += len(episodes)
        self.returns = latest(self.returns, episodes[-MEAN_EPISODES:, 0].tolist())
        self.lengths = latest(self.lengths, episodes[-MEAN_EPISODES:, 1].tolist())
        for header in headers:
            for key, values in header.episode_info.items():
                self.episode_info[key] = latest(self.episode_info.get(key, []), values)
        parts = [episodes[episodes[:, 2] == i, 0].tolist() for i in range(len(self._parts))]
        for part, returns in zip(self._parts, parts, strict=True):
            part.add(returns)
        for task, steps in zip(self.tasks.values(), task_steps, strict=False):
            task.steps += steps
        scores = parts if self.tasks else [episodes[:, 0].tolist()]
        if self.rating:
            scores = [self.rating.add([game for header in headers for game in header.games])]
        for curve, steps, returns in zip(self.curves, task_steps, scores, strict=False):
            curve.add(steps, returns)

    def add_signs(self, statistics: Mapping[str, float]) -> None:
        signs = self.signs
        for name in _SIGNS:
            if math.isfinite(value := statistics[name]):
                signs[name] = value + (1 - _SIGN_RATE) * (signs.get(name, value) - value)
        signs.setdefault("first_entropy", signs.get("entropy", 0.0))
        signs["highest_kl"] = max(signs.get("highest_kl", 0.0), signs.get("kl", 0.0))

    @property
    def steps_per_second(self) -> float:
        """In a run too short to be timed apart from its start-up, that is included."""
        if self.timed_steps:
            return self.timed_steps / self.timed_seconds
        return self.steps / self.seconds if self.seconds else 0.0

    @property
    def mean_return(self) -> float | None:
        return self._mean(MEAN_EPISODES)

    @property
    def recent_return(self) -> float | None:
        return self._mean(RECENT_EPISODES)

    @property
    def proven_return(self) -> float | None:
        """`recent_return`, once enough episodes have ended for it to count."""
        fewest = min((len(x.returns) for x in self.tasks.values()), default=len(self.returns))
        return self.recent_return if fewest >= RECENT_EPISODES else None

    def figures(self) -> dict[str, Any]:
        """What the metrics and the summary have in common."""
        counts = ("dropped_steps", "invalid_steps", "bad_messages", "actor_restarts")
        tables = {
            "tasks": {name: {"steps": x.steps} | x.figures() for name, x in self.tasks.items()},
            "agents": {role: x.figures() for role, x in self.roles.items()},
            "self_play": self.rating and self.rating.figures(),
        }
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "batches": self.version,
            "episodes": self.episodes,
            "mean_return": self.mean_return,
            "recent_return": self.recent_return,
            "mean_episode_steps": fmean(self.lengths) if self.lengths else None,
            "lag_max": self.lag_max,
            **{name: self.counts.get(name, 0) for name in counts},
            **{f"episode/{key}": fmean(x) for key, x in self.episode_info.items() if x},
            **{name: table for name, table in tables.items() if table},
        }

    @property
    def _parts(self) -> list[LatestReturns]:
        return [*self.tasks.values(), *self.roles.values()]

    def _mean(self, episodes: int) -> float | None:
        """Over the tasks or the agents, if there are several."""
        parts = [
            part for part in self._parts or [LatestReturns(returns=self.returns)] if part.returns
        ]
        means = [fmean(part.returns[-episodes:]) for part in parts]
        return fmean(means, [part.weight for part in parts]) if parts else None
