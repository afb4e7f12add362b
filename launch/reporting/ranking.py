"""The order of a report's groups."""

from collections.abc import Sequence
from statistics import fmean, pstdev

import numpy as np

from ...learner.scores.costs import excess_in
from .curves import interquartile_mean
from .runs import Run, RunGroup, TaskFigures


def final_values(group: RunGroup, key: str) -> np.ndarray:
    lasts = (next((x[key] for x in reversed(run.lines) if key in x), None) for run in group.runs)
    return _known(list(lasts))


def ranked(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """The best come first, and get the colours."""
    scales = _task_scales([run for group in groups for run in group.runs])

    def rank(group: RunGroup) -> float:
        for values in (
            final_values(group, "self_play/win_rate_against_random"),
            _known([_over_tasks(run, scales) for run in group.runs]),
            _known([run.latest.best_eval_return for run in group.runs]),
            final_values(group, "mean_return"),
        ):
            if len(values):
                return -float(interquartile_mean(values))
        return np.inf

    def excess(group: RunGroup) -> float:
        return fmean(excess_in(run.cost_figures) for run in group.runs)

    return sorted(groups, key=lambda group: (excess(group), rank(group)))


def _known(values: Sequence[float | None]) -> np.ndarray:
    return np.array([value for value in values if value is not None])


def _task_score(task: TaskFigures) -> float | None:
    return task.mean_return if task.best_eval_return is None else task.best_eval_return


def _task_scales(runs: Sequence[Run]) -> dict[str, tuple[float, float]]:
    """Each task's mean score and spread. All runs share them, so that their scores compare."""
    scales = {}
    for name in {name for run in runs for name in run.latest.tasks}:
        tasks = [run.latest.tasks[name] for run in runs if name in run.latest.tasks]
        if scores := _known([_task_score(task) for task in tasks]).tolist():
            spreads = [task.return_std for task in tasks if task.return_std]
            scales[name] = fmean(scores), fmean(spreads) if spreads else pstdev(scores)
    return scales


def _over_tasks(run: Run, scales: dict[str, tuple[float, float]]) -> float | None:
    """The mean over a run's tasks of how far it lies above the other runs, in the task's spread."""
    leads = [
        (score - scales[name][0]) / (scales[name][1] or 1.0)
        for name, task in run.latest.tasks.items()
        if (score := _task_score(task)) is not None
    ]
    return fmean(leads) if leads else None
