"""The steps that Pong needs to reach +18, with lag held at each of several values."""

import argparse
import math
import statistics
from pathlib import Path

from harness import machine, read_run, train

BUDGET = 400_000
WORDS = "PongNoFrameskip-v4 --preset atari-fast --deterministic --envs-per-actor 8 --actors 1"


def steps_to_the_mark(lag, seed, folder):
    """A run that the folder already holds is read, and not made again."""
    kept = folder / f"lag-{lag}-seed-{seed}"
    flags = "--max-lag", lag, "--seed", seed, "--steps", BUDGET, "--stop-at-return", 18
    run = read_run(kept) if kept.exists() else train(*WORDS.split(), *flags, keep=kept)
    divergence = statistics.mean(line["lag_kl"] for line in run["metrics"] if "lag_kl" in line)
    print(
        f"  lag {lag}, seed {seed}: {run['recent_return']:+.1f} after {run['steps']:,} steps, "
        f"lag_kl {divergence:.2f}",
        flush=True,
    )
    return run["steps"] if run["stopped_by"] == "stop_at_return" else math.inf


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="lag, in batches", ylabel="thousands of steps to +18")
    for lag, runs in results.items():
        for steps in runs:
            marker = "o" if steps < math.inf else "^"
            axes.plot(lag, min(steps, BUDGET) / 1e3, marker, color="grey", clip_on=False)
    medians = [statistics.median(runs) / 1e3 for runs in results.values()]
    axes.plot(list(results), medians, label="median of the seeds")
    axes.set(xticks=list(results), ylim=(0, BUDGET / 1e3))
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lags", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, default=Path("runs/lag"), help="a folder for the runs")
    parser.add_argument("--plot", type=Path, help="a triangle marks a run that fell short")
    args = parser.parse_args()
    print(machine())
    results = {}
    for lag in args.lags:
        results[lag] = [steps_to_the_mark(lag, seed, args.keep) for seed in args.seeds]
        print(f"lag {lag}: median {statistics.median(results[lag]):,.0f} steps", flush=True)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
