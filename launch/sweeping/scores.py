"""What a sweep takes as a run's score."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from .messages import Score, TaskScore

_SCALES = "task_scales"


def score_of(figures: Mapping[str, Any], *, held_out: bool) -> Score | None:
    """The score in a line of metrics or a summary, once there is one.

    Ratings cannot be compared between runs, so self-play is scored against random.
    """
    if "self_play" in figures:
        return figures["self_play"]["win_rate_against_random"]
    if not (tasks := figures.get("tasks")):
        return _return(figures, held_out)
    scores = {}
    for name, own in tasks.items():
        if (value := _return(own, held_out)) is None:
            return None
        scores[name] = TaskScore(value, _size(own))
    return scores


def score_of_evaluation(result: Mapping[str, Any]) -> Score:
    """The score in a result of `score_policy`."""
    if "tasks" not in result:
        return result.get("win_rate", result["mean_return"])
    return {
        name: TaskScore(own["mean_return"], math.hypot(own["mean_return"], own["std_return"] or 0))
        for name, own in result["tasks"].items()
    }


def _return(figures: Mapping[str, Any], held_out: bool) -> float | None:
    if not held_out:
        return figures.get("mean_return")
    best = figures.get("best_eval_return")
    return figures.get("eval_return") if best is None else best


def _size(task: Mapping[str, Any]) -> float:
    return math.hypot(task.get("mean_return") or 0, task.get("return_std") or 0)


class Scales:
    """Makes one number of several tasks' scores, in which each task counts equally.

    A task's scale is fixed by its first reading that is not zero, and is stored in the study.
    """

    def __init__(self, study: Any, tasks: tuple[str, ...]) -> None:
        self._study = study
        if _SCALES not in study.user_attrs and len(tasks) > 1:
            # An earlier release's trials have raw scores, with which new ones must be comparable.
            is_raw = any("record" in trial.user_attrs for trial in study.trials)
            study.set_user_attr(_SCALES, dict.fromkeys(tasks if is_raw else (), 1.0))
        self.by_task: dict[str, float] = study.user_attrs.get(_SCALES, {})

    def number(self, score: Score) -> float:
        if not isinstance(score, dict):
            return score
        sizes = {name: task.size or abs(task.value) for name, task in score.items()}
        if new := {name: x for name, x in sizes.items() if x and name not in self.by_task}:
            self.by_task = self.by_task | new
            self._study.set_user_attr(_SCALES, self.by_task)
        return fmean(task.value / self.by_task.get(name, 1.0) for name, task in score.items())
