"""Pictures of the Atari runs' curves, beside published scores."""

import math
from operator import itemgetter

import numpy as np
from matplotlib.figure import Figure

from benchmarks.images.games import GAMES, PUBLISHED, iqm

# The final scores of other trainers' PPO on BreakoutNoFrameskip-v4, after 10M steps.
BREAKOUT = {"CleanRL": 415, "Stable-Baselines3": 398}


def curve(run, against, score="recent_return"):
    """Thousands of "steps" or minutes of "seconds", and the score at each."""
    lines = [line for line in run["metrics"] if line[score] is not None]
    unit = {"steps": 1000, "seconds": 60}[against]
    return np.array([(line[against] / unit, line[score]) for line in lines]).T


def iqm_curve(runs):
    """A run with no game yet counts as random."""
    curves = [curve(runs[game], "steps") for game in GAMES]
    places = np.linspace(0, max(x[-1] for x, _ in curves), 100)
    pairs = zip(curves, GAMES.values(), strict=True)
    scores = np.array([np.interp(places, *found, left=random) for found, (random, _) in pairs])
    return places, [iqm(column) for column in scores.T]


def plot_games(runs, path):
    """A panel for each game, and one for the IQM if all eight are there."""
    panels = [
        (game, curve(run, "steps"), itemgetter(list(GAMES).index(game)), run["steps_per_second"])
        for game, run in runs.items()
    ]
    if len(runs) == len(GAMES):
        panels.append(("IQM", iqm_curve(runs), iqm, np.mean([rate for *_, rate in panels])))
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(9, 2.8 * rows), layout="constrained")
    for index, panel in enumerate(panels):
        _beside_published(figure.add_subplot(rows, columns, index + 1), *panel)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    _save(figure, path)


def plot_breakout(run, path):
    figure = Figure(figsize=(8, 3), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    steps, scores = curve(run, "steps", "mean_return")
    by_steps.plot(steps / 1000, scores, color="black", label="pronk")
    for name, score in BREAKOUT.items():
        by_steps.plot(10, score, "o", label=f"{name}'s PPO")
    by_steps.set(xlabel="millions of steps", ylabel="mean of the last 100 games")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    by_time.plot(*curve(run, "seconds", "mean_return"), color="black")
    by_time.set(xlabel="minutes")
    _save(figure, path)


def _beside_published(axes, title, ours, measure, rate):
    axes.plot(*ours, color="black", label="pronk", zorder=3)
    for name, rows in PUBLISHED.items():
        points = {0: [random for random, _ in GAMES.values()]} | rows
        places, scores = np.array(list(points)) / 1000, list(map(measure, points.values()))
        axes.plot(places, scores, "o:", markersize=4, markevery=slice(1, None), label=name)
    axes.set(ylabel=title, xlabel="thousands of steps")
    minutes = 1000 / rate / 60
    time = axes.secondary_xaxis("top", functions=(lambda x: x * minutes, lambda x: x / minutes))
    time.set_xlabel("pronk's minutes")


def _save(figure, path):
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
