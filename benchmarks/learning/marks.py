"""Learning curves over seeds: the steps and seconds that each task needs to reach its mark.

Further flags go to `pronk train`, as in: cartpole --seeds 5 --actors 8
"""

import argparse
import contextlib
import math
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import evaluate, machine, release, train

# Each task is (environment and settings, mark, step budget).
TASKS = {
    "cartpole": ("CartPole-v1", 475, "100k"),
    "cartpole-a2c": ("CartPole-v1 --algo a2c", 475, "500k"),
    "acrobot": ("Acrobot-v1", -90, "500k"),
    "pendulum": ("Pendulum-v1", -200, "300k"),
    "pong": ("PongNoFrameskip-v4 --preset atari-fast", 18, "300k"),
    "pong-sticky": ("ALE/Pong-v5 --preset atari-fast", 18, "300k"),
    "lunar-lander": ("LunarLander-v3", 250, "1M"),
    "hopper": ("Hopper-v5", 2400, "1M"),
    "half-cheetah": ("HalfCheetah-v5", 4000, "1M"),
    "repeat-previous": ("popgym:popgym-RepeatPreviousEasy-v0 --lstm", 0.9, "1M"),
    "textbook-ppo-hopper": ("Hopper-v5 --preset textbook-ppo", 2383, "1M"),
    "textbook-ppo-cartpole": ("CartPole-v1 --preset textbook-ppo", 475, "500k"),
    "textbook-impala-cartpole": ("CartPole-v1 --preset textbook-impala", 475, "2M"),
    "cue-lstm": ("awkward_envs:CueThenDelay --memory lstm", 0.95, "100k"),
    "cue-gru": ("awkward_envs:CueThenDelay --memory gru", 0.95, "100k"),
    "cue-transformer": ("awkward_envs:CueThenDelay --memory transformer", 0.95, "100k"),
    "repeat-previous-medium": (
        "popgym:popgym-RepeatPreviousMedium-v0 --memory transformer",
        0.5,
        "3M",
    ),
    "cartpole-memory": ("tasks:cartpole_without_velocities --lstm", 475, "1M"),
    "minigrid-memory": (
        "tasks:minigrid_memory --lstm --entropy-weight 0.05 --optimiser muon",
        0.9,
        "1M",
    ),
}


def plot(runs, mark, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes, start-up included", ylabel="mean of the last 20")
    for seed, run in enumerate(runs):
        lines = [line for line in run["metrics"] if line["recent_return"] is not None]
        minutes = [line["seconds"] / 60 for line in lines]
        label = f"seed {seed}: {run['steps']:,} steps"
        axes.plot(minutes, [line["recent_return"] for line in lines], label=label)
    axes.axhline(mark, color="grey", linestyle=":")
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("tasks", type=lambda text: text.split(","), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--to-the-end", action="store_true", help="spend the whole budget")
    parser.add_argument("--evaluate", type=int, help="score each run on this many episodes")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    parser.add_argument("--plot", type=Path, help="a picture of the last task's curves")
    parser.add_argument("--commit", help="run pronk as it was at this commit")
    args, more = parser.parse_known_args()
    print(machine(), *more)
    for name in args.tasks:
        words, mark, budget = TASKS[name]
        stop = [] if args.to_the_end else ["--stop-at-return", mark]
        runs = []
        for seed in range(args.seeds):
            code = release(args.commit) if args.commit else contextlib.nullcontext(())
            with tempfile.TemporaryDirectory() as folder, code as prefix:
                keep = (args.keep or Path(folder)) / f"{name}-{seed}"
                flags = "--steps", budget, "--seed", seed, *stop, *more
                runs.append(train(*words.split(), *flags, keep=keep, prefix=prefix))
                scored = args.evaluate and evaluate(keep, "--episodes", args.evaluate)
            run = runs[-1]
            print(
                f"  {name} seed {seed}: {run['steps']:,} steps, {run['seconds']:.0f} s, last 20 "
                f"{run['recent_return']:.4g}, last 100 {run['mean_return']:.4g}, lag "
                f"{run['lag_mean']:.1f}, dropped {run['dropped_steps']:,}"
                + (f", evaluated {scored['mean_return']:.4g}" if scored else ""),
                flush=True,
            )
        if args.to_the_end:
            median = statistics.median(run["mean_return"] for run in runs)
            print(f"{name}: median return {median:.4g} at the end (mark {mark})")
        else:
            steps = [r["steps"] if r["stopped_by"] == "stop_at_return" else math.inf for r in runs]
            seconds = [count / r["steps_per_second"] for count, r in zip(steps, runs, strict=True)]
            print(
                f"{name}: {sum(map(math.isfinite, steps))} of {len(runs)} reached {mark} within "
                f"{budget}; median {statistics.median(steps):,.0f} steps, most {max(steps):,.0f}; "
                f"median {statistics.median(seconds):.2f} s from the first step"
            )
        if args.plot:
            plot(runs, mark, args.plot)


if __name__ == "__main__":
    main()
