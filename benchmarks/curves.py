"""Pictures of the Atari runs' curves, beside published scores."""

import numpy as np
from games import GAMES, PUBLISHED, iqm
from matplotlib.figure import Figure

# The final scores of other trainers' PPO on BreakoutNoFrameskip-v4, after 10M steps.
BREAKOUT = {"CleanRL": 415, "Stable-Baselines3": 398}


def curve(run, against, score="recent_return"):
    """Thousands of "steps" or minutes of "seconds", and the score at each."""
    lines = [line for line in run["metrics"] if line[score] is not None]
    unit = {"steps": 1000, "seconds": 60}[against]
    return np.array([(line[against] / unit, line[score]) for line in lines]).T


def iqm_curve(runs, against):
    """A run that has ended keeps its last score, and one with no game yet counts as random."""
    curves = [curve(runs[game], against) for game in GAMES]
    places = np.linspace(0, max(x[-1] for x, _ in curves), 100)
    pairs = zip(curves, GAMES.values(), strict=True)
    scores = np.array([np.interp(places, *found, left=random) for found, (random, _) in pairs])
    return places, [iqm(column) for column in scores.T]


def plot_games(runs, path):
    figure = Figure(figsize=(11, 5), layout="constrained")
    panels = figure.subplots(2, 5)
    for index, (game, axes) in enumerate(zip(GAMES, panels[:, :4].flat, strict=True)):
        _against_steps(axes, game, curve(runs[game], "steps"), lambda row, i=index: row[i])
    _against_steps(panels[0, 4], "IQM", iqm_curve(runs, "steps"), iqm)
    panels[1, 4].plot(*iqm_curve(runs, "seconds"), color="black")
    panels[1, 4].set(title="IQM", xlabel="minutes", xlim=(0, None))
    handles = panels[0, 0].get_legend_handles_labels()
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
    by_steps.legend(frameon=False, loc="lower right")
    by_time.plot(*curve(run, "seconds", "mean_return"), color="black")
    by_time.set(xlabel="minutes")
    _save(figure, path)


def _against_steps(axes, title, ours, measure):
    axes.plot(*ours, color="black", label="pronk", zorder=3)
    for name, rows in PUBLISHED.items():
        points = {0: [random for random, _ in GAMES.values()]} | rows
        places, scores = np.array(list(points)) / 1000, list(map(measure, points.values()))
        axes.plot(places, scores, "o:", markersize=4, markevery=slice(1, None), label=name)
    axes.set(title=title, xlabel="thousands of steps", xticks=[0, 500, 1000])


def _save(figure, path):
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
