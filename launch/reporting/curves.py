"""From the lines of several seeds to one curve: the interquartile mean, with its interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .runs import Run

_GRID_POINTS, _RESAMPLES = 80, 500


class Band(NamedTuple):
    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without the lowest and the highest quarter."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def with_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """That mean, and the ends of its 95% percentile bootstrap interval."""
    count = values.shape[-1]
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.percentile(interquartile_mean(values[..., draws]), [2.5, 97.5], axis=-1)
    return interquartile_mean(values), low, high


def points(run: Run, x: str, y: str) -> np.ndarray:
    """[points, 2]. Lines repeat the latest evaluation, which counts once, at its policy's steps."""
    lines = [line for line in run.lines if x in line and y in line]
    if y != "eval_return":
        found = np.array([(line[x], line[y]) for line in lines]).reshape(-1, 2)
        return _filled_in(found, run) if (x, y) == ("steps", "recent_return") else found
    scores = {line.get("eval_at_steps", line["steps"]): line[y] for line in lines}
    scores = dict(sorted(scores.items()))
    at = np.array(list(scores))
    if x != "steps" and lines:
        at = np.interp(at, *points(run, "steps", x).T)
    return np.stack([at, list(scores.values())], 1)


def _filled_in(found: np.ndarray, run: Run) -> np.ndarray:
    """A short run has few lines of metrics. Its summary's curve then stands in for them."""
    curve = np.array(run.latest.return_curve).reshape(-1, 2)
    if len(curve) <= len(found):
        return found
    before, after = found[:, 0] < curve[0, 0], found[:, 0] > curve[-1, 0]
    return np.concatenate([found[before], curve, found[after]])


def band(runs: Sequence[Run], x: str, y: str) -> Band | None:
    """A run that ended early keeps its last value, so that the curve covers them all."""
    curves = [found for run in runs if len(found := points(run, x, y))]
    if len(curves) == 1:
        return Band(*curves[0].T[[0, 1, 1, 1]])
    if not curves:
        return None
    first, last = max(c[0, 0] for c in curves), max(c[-1, 0] for c in curves)
    grid = np.unique(np.linspace(first, last, _GRID_POINTS))
    return Band(grid, *with_interval(np.stack([np.interp(grid, *c.T) for c in curves], 1)))
