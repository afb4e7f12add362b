"""A run's counters and scores, which every checkpoint carries."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from ..config.info_keys import COST, EPISODE, excess
from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces
from ..protocol.wire.messages import Call
from ..protocol.wire.unroll import BEGAN, BROKE, ENDED, INFO, LABEL, LENGTH, RETURN
from ..system.errors import ConfigError
from .data.batch import Batch
from .scores.costs import cost_figures
from .scores.curve import Curve
from .scores.evaluation import Evaluation
from .scores.exploration import Exploration
from .scores.ledger import Ledger, Released
from .scores.rating import Rating
from .scores.returns import MEAN_EPISODES, RECENT_EPISODES, LatestReturns, latest
from .scores.sums import Sums

_SIGNS = (
    "entropy",
    "kl",
    "explained_variance",
    "value_size",
    "reward_share",
    "cut_share",
    "action_size",
)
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
    """The timed steps and seconds leave out each start-up and the first batches after it."""
    episodes: int = 0
    broken_episodes: int = 0
    longest_episode: float = 0.0
    """These three cover all ended episodes. Scores use only those the ledger released."""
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
    """The best policy's rating."""
    best_choosing: list[Sums] = field(default_factory=list)
    """The episodes that chose the best policy, for each curve."""
    best_excess: float = 0.0
    best_evaluation: Evaluation | None = None
    """The best policy's score on held-out episodes that played no part in choosing it."""
    evaluation: Evaluation | None = None
    peak_evaluation: Evaluation | None = None
    """The latest and the highest of the evaluations during training."""
    failed_evaluations: int = 0
    episode_info: dict[str, list[float]] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    """One for each task since the environments last changed. In self-play it holds the rating."""
    savings: dict[str, Curve] = field(default_factory=dict)
    """The same for each cost, with its sign turned, so that more is better here too."""
    self_play_returns: Curve | None = None
    exploration: Exploration = field(default_factory=Exploration)
    signs: dict[str, float] = field(default_factory=dict)
    """Running means of some statistics, with first_entropy and highest_kl."""
    overrides: dict[str, float] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    """These two are what a callback has set and called."""
    scored_calls: dict[str, str] | None = None
    """Each method's arguments when the curves began."""

    def __post_init__(self) -> None:
        self._limits: dict[str, float] = {}

    def prepare(self, settings: Settings, spaces: Spaces) -> None:
        """Make room for the scores that this run has. A resumed one keeps what it can."""
        # These three are not stored, since a resumed run's environments start afresh.
        self._keys, self._limits = settings.info.columns, settings.limits
        self._watchers: list[Callable[[np.ndarray, int], None]] = []
        self._ledger = Ledger(settings.max_lag, len(self._keys), self.steps, self.longest_episode)
        tasks = settings.tasks if len(settings.tasks) > 1 else ()
        self.tasks = {name: self.tasks.get(name, LatestReturns()) for name in tasks}
        sizes = Counter(agent.role for agent in spaces.agents)
        self.roles = {role: self.roles.get(role, LatestReturns(n)) for role, n in sizes.items()}
        self.rating = (self.rating or Rating()) if settings.self_play else None
        if len(self.curves) != len(settings.tasks) or self.savings.keys() != self._limits.keys():
            self._new_curves(
                len(settings.tasks), not (self.steps or settings.init_from or settings.imitate)
            )
        if not (self.rating and self.self_play_returns):
            self.self_play_returns = self.rating and Curve(start=self.steps)
        self.notice_calls()

    def watch_episodes(self, watcher: Callable[[np.ndarray, int], None]) -> None:
        """It gets the table of the episodes that ended in each batch, and the steps after that."""
        self._watchers.append(watcher)

    def notice_calls(self) -> None:
        """Start the curves afresh if a callback has called a new method, or changed arguments."""
        before, self.scored_calls = self.scored_calls, self.call_arguments
        if before is not None and before != self.scored_calls:
            self.exploration.expect(self.return_curves)
            self._new_curves(len(self.curves), from_scratch=False)
            self._ledger.expect_call(max((call.serial for call in self.calls), default=-1))

    @property
    def call_arguments(self) -> dict[str, str]:
        return {call.method: call.arguments for call in self.calls}

    def forget_returns(self) -> None:
        """For a run that goes on in another environment."""
        self.exploration.expect(self.return_curves)
        self.returns, self.lengths, self.episode_info, self.curves = [], [], {}, []
        self.self_play_returns, self.longest_episode = None, 0.0
        for part in self._parts:
            part.returns = []

    def inherited(self, then: Settings, now: Settings) -> "Progress":
        """That of a new run which starts from this one's policy."""
        scheduled = then.schedule == "linear" and (then.anneal_std or then.novelty_weight)
        exploration = Exploration(self.exploration.explored if scheduled else 1.0)
        if not self.rating and len(self.curves) == len(then.tasks):
            known = dict(zip(then.tasks, self.curves, strict=True))
            exploration.expect([known.get(task, self.curves[0]) for task in now.tasks])
        return Progress(exploration=exploration)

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
        aim, curves = settings.stop_at_return, self.return_curves
        current = self.scored_calls in (None, self.call_arguments)
        reached = aim is not None and curves and all(x.has_reached(aim) for x in curves)
        kept = (self.savings.get(k, Curve()).has_reached(-x) for k, x in settings.limits.items())
        if reached and current and all(kept):
            return "stop_at_return"
        if settings.steps is not None and self.steps >= settings.steps:
            return "steps"
        return "seconds" if settings.seconds and self.seconds >= settings.seconds else None

    def add(self, batches: Sequence[Batch]) -> None:
        """Count one update, with a batch for each policy that had rows in it."""
        lags = np.concatenate([batch.lags for batch in batches])
        task_steps = np.sum([batch.task_steps for batch in batches], 0).tolist()
        reports = [report for batch in batches for report in batch.reports()]
        self.notice_calls()
        self.steps += sum(task_steps)
        self.version += 1
        self.lag_sum += float(lags.mean())
        self.lag_max = max(self.lag_max, int(lags.max()))
        for task, steps in zip(self.tasks.values(), task_steps, strict=False):
            task.steps += steps
        if reports:
            self._count_ended(np.concatenate([table for _, table in reports]))
        released = self._ledger.add(reports, self.steps)
        self.longest_episode = self._ledger.longest
        self._add_latest(released.episodes)
        self._add_to_curves(released)
        if self.rating:
            readings = self.rating.add([game for header, _ in reports for game in header.games])
            self.curves[0].add(np.full(len(readings), self.steps), np.array(readings), self.steps)

    def add_evaluation(self, evaluation: Evaluation) -> None:
        if not self.evaluation or evaluation.steps >= self.evaluation.steps:
            self.evaluation = evaluation
        peak = self.peak_evaluation
        if not peak or evaluation.lead_over(peak, self.spreads).size >= 0:
            self.peak_evaluation = evaluation

    def add_signs(self, statistics: Mapping[str, float]) -> None:
        signs = self.signs
        for name in _SIGNS:
            if math.isfinite(value := statistics.get(name, math.nan)):
                signs[name] = value + (1 - _SIGN_RATE) * (signs.get(name, value) - value)
        signs.setdefault("first_entropy", signs.get("entropy", 0.0))
        signs["highest_kl"] = max(signs.get("highest_kl", 0.0), signs.get("kl", 0.0))

    @property
    def steps_per_second(self) -> float:
        """In a run too short to be timed apart from its start-up, that is included."""
        if self.timed_steps and self.timed_seconds:  # Windows' clock may not have ticked yet.
            return self.timed_steps / self.timed_seconds
        return self.steps / self.seconds if self.seconds else 0.0

    @property
    def mean_return(self) -> float | None:
        return self._mean(MEAN_EPISODES)

    @property
    def recent_return(self) -> float | None:
        return self._mean(RECENT_EPISODES)

    @property
    def costs(self) -> dict[str, list[float]]:
        """Those of the latest episodes."""
        return {key: self.episode_info.get(f"{COST}{key}", []) for key in self._limits}

    def excess_at(self, steps: int | None) -> float:
        """How far the policy of those steps, or else the latest, is over its limits."""
        curves = self.savings.items()
        seen = {
            k: (x.newest() if steps is None else x.worse_side(steps)).episodes for k, x in curves
        }
        return excess({k: -x.mean if x.count else 1e30 for k, x in seen.items()}, self._limits)

    @property
    def return_curves(self) -> list[Curve]:
        return [self.self_play_returns] if self.self_play_returns else self.curves

    @property
    def spreads(self) -> list[float]:
        """The standard deviation of all of each task's returns."""
        return [curve.whole.spread for curve in self.return_curves]

    def figures(self) -> dict[str, Any]:
        """What the metrics and the summary have in common."""
        counts = ("dropped_steps", "invalid_steps", "bad_messages", "actor_restarts")
        tables = {
            "tasks": self._task_figures(),
            "agents": {role: x.figures() for role, x in self.roles.items()},
            "self_play": self.rating and self.rating.figures(),
        }
        scores: dict[str, float | None] = {}
        if self.tasks:
            gains = [gain for curve in self.curves if (gain := curve.gain()) is not None]
            scores["normalised_score"] = fmean(gains) if len(gains) == len(self.tasks) else None
        if self.evaluation:
            scores |= {
                "eval_return": self.evaluation.mean,
                "eval_at_steps": self.evaluation.steps,
                "eval_capped_episodes": self.evaluation.capped,
                "eval_broken_episodes": self.evaluation.broken,
            }
        if self.failed_evaluations:
            scores["failed_evaluations"] = self.failed_evaluations
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "batches": self.version,
            "episodes": self.episodes,
            "broken_episodes": self.broken_episodes,
            "mean_return": self.mean_return,
            "recent_return": self.recent_return,
            **scores,
            "mean_episode_steps": fmean(self.lengths) if self.lengths else None,
            "lag_max": self.lag_max,
            **{name: self.counts.get(name, 0) for name in counts},
            **{
                f"{EPISODE}{key}": fmean(x)
                for key, x in self.episode_info.items()
                if x and key.removeprefix(COST) not in self._limits.keys() - {key}
            },
            **cost_figures(self.costs, self._limits),
            **{name: table for name, table in tables.items() if table},
        }

    def best_figures(self) -> dict[str, Any]:
        """The best policy's scores, for the summary."""
        figures: dict[str, Any] = {"best_return": self.best_return}
        figures |= {f"best_{kind}": score for kind, score in self.best_scores.items()}
        if best := self.best_evaluation:
            figures |= {"best_eval_return": best.mean, "best_eval_interval": best.interval}
        return figures

    def _task_figures(self) -> dict[str, dict[str, float | None]]:
        tables = [{"steps": x.steps} | x.figures() for x in self.tasks.values()]
        for table, curve in zip(tables, self.curves, strict=False):
            table["return_std"] = whole.spread if (whole := curve.whole).count > 1 else None
        for key, found in (
            ("eval_return", self.evaluation),
            ("best_eval_return", self.best_evaluation),
        ):
            for table, mean in zip(tables, found.means if found else (), strict=False):
                table[key] = mean
        return dict(zip(self.tasks, tables, strict=True))

    def _new_curves(self, count: int, from_scratch: bool) -> None:
        self.curves = [Curve(from_scratch, start=self.steps) for _ in range(count)]
        self.self_play_returns = self.rating and Curve(start=self.steps)
        self.savings = {key: Curve(from_scratch, start=self.steps) for key in self._limits}

    def _count_ended(self, table: np.ndarray) -> None:
        ended = table[table[:, ENDED] > 0]
        self.episodes += len(ended)
        self.broken_episodes += int(np.count_nonzero(ended[:, ENDED] == BROKE))
        for label, part in enumerate(self._parts):
            part.episodes += int(np.count_nonzero(ended[:, LABEL] == label))
        for watcher in self._watchers:
            watcher(ended, self.steps)

    def _add_latest(self, episodes: np.ndarray) -> None:
        self.returns = latest(self.returns, episodes[:, RETURN])
        self.lengths = latest(self.lengths, episodes[:, LENGTH])
        for key, values in zip(self._keys, episodes[:, INFO:].T, strict=True):
            known = values[~np.isnan(values)]
            self.episode_info[key] = latest(self.episode_info.get(key, []), known)
        for label, part in enumerate(self._parts):
            part.returns = latest(part.returns, episodes[episodes[:, LABEL] == label, RETURN])

    def _add_to_curves(self, released: Released) -> None:
        episodes, steps = released.episodes[released.current], released.steps[released.current]
        costs = np.nan_to_num(episodes[:, episodes.shape[1] - len(self._limits) :])
        columns, tasks = [episodes[:, RETURN], *-costs.T], episodes[:, LABEL]
        if self.roles:  # The returns of one game are not independent, so they count as one.
            _, firsts, games = np.unique(episodes[:, BEGAN], return_index=True, return_inverse=True)
            columns = [np.bincount(games, x) / np.bincount(games) for x in columns]
            steps, tasks = steps[firsts], np.zeros(len(firsts))
        for task, curve in enumerate(self.return_curves):
            curve.add(steps[tasks == task], columns[0][tasks == task], released.complete_steps)
        for key, column in zip(self._limits, columns[1:], strict=True):
            self.savings[key].add(steps, column, released.complete_steps)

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
