"""The steps that Pong needs to reach each mark, with lag held at each of several values."""

import argparse
import math
import statistics
from pathlib import Path

from benchmarks.harness import machine, train_once

BUDGET, MARKS = 400_000, (-10, 0, 10, 18)
WORDS = "PongNoFrameskip-v4 --preset atari-fast --deterministic --envs-per-actor 8 --actors 1"


def steps_to_the_marks(lag, seed, folder):
    flags = "--max-lag", lag, "--seed", seed, "--steps", BUDGET, "--stop-at-return", MARKS[-1]
    run = train_once(*WORDS.split(), *flags, keep=folder / f"lag-{lag}-seed-{seed}")
    divergence = statistics.mean(line["lag_kl"] for line in run["metrics"] if "lag_kl" in line)
    print(
        f"  lag {lag}, seed {seed}: {run['recent_return']:+.1f} after {run['steps']:,} steps, "
        f"lag_kl {divergence:.3f}",
        flush=True,
    )
    scored = [line for line in run["metrics"] if line["recent_return"] is not None]
    return [
        next((line["steps"] for line in scored if line["recent_return"] >= mark), math.inf)
        for mark in MARKS
    ]


def plot(medians, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="lag, in batches", ylabel="thousands of steps")
    for mark, column in zip(MARKS, zip(*medians.values(), strict=True), strict=True):
        steps = [count / 1e3 for count in column]
        (line,) = axes.plot(list(medians), steps, "o-", label=f"to a score of {mark}")
        for lag in (lag for lag, count in zip(medians, column, strict=True) if count == math.inf):
            axes.plot(lag, BUDGET / 1e3, "^", color=line.get_color(), clip_on=False)
    axes.set(xticks=list(medians), ylim=(0, BUDGET / 1e3))
    axes.legend(frameon=False, loc="lower right", ncols=2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lags", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, default=Path("runs/lag"), help="a folder for the runs")
    parser.add_argument("--plot", type=Path, help="a triangle marks a score not reached")
    args = parser.parse_args()
    print(machine())
    medians = {}
    for lag in args.lags:
        runs = [steps_to_the_marks(lag, seed, args.keep) for seed in args.seeds]
        medians[lag] = [statistics.median(column) for column in zip(*runs, strict=True)]
        pairs = zip(MARKS, medians[lag], strict=True)
        print(f"lag {lag}, medians:", "; ".join(f"{m} at {n:,.0f}" for m, n in pairs), flush=True)
    if args.plot:
        plot(medians, args.plot)


if __name__ == "__main__":
    main()
