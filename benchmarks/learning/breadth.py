"""The default settings on a suite of tasks, beside Stable-Baselines3's default PPO.

Each run's result is added to the file `--results` as it ends, so the same command goes on after
an interruption. Further flags go to `pronk train`. It needs the envpool extra, and
pip install 'gymnasium[mujoco]' minigrid MinAtar mpe2 stable-baselines3 sb3-contrib
"""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import ROOT
from benchmarks.harness import machine
from benchmarks.learning.suite import (
    EPISODES,
    SUITES,
    TASKS,
    chosen_tasks,
    mean_scores,
    results_of,
    run_pronk,
    suite_parser,
)


def run(trainer, task, seed, pinned, flags):
    if trainer != "sb3":
        return run_pronk(trainer, task, seed, pinned, flags)
    words = task["env"], task["steps"], seed, task.get("episodes", EPISODES)
    script = ROOT / "benchmarks" / "peers" / "sb3_breadth.py"
    said = subprocess.check_output([*pinned, sys.executable, script, *map(str, words)])
    return json.loads(said.splitlines()[-1])


def show(results, trainers, plot):
    """Print each task's mean score over the seeds that it has, and draw them."""
    table = {}
    for trainer in trainers:
        own = [x for x in results if x["trainer"] == trainer]
        runs = {task["env"]: [x for x in own if x["env"] == task["env"]] for task in TASKS}
        table[trainer] = scores = mean_scores(own)
        for env, value in scores.items():
            returns = ", ".join(f"{x['mean_return']:.4g}" for x in runs[env])
            print(f"  {trainer:8} {env:36} {value:.2f}  ({returns})")
        seconds = sum(statistics.fmean(x["seconds"] for x in runs[env]) for env in scores)
        mean, worst = statistics.fmean(scores.values()), min(scores.values())
        print(
            f"{trainer}: {len(scores)} tasks, mean {mean:.2f}, worst {worst:.2f}, {seconds:.0f} s"
        )
    if plot:
        from matplotlib.figure import Figure

        axes = (figure := Figure(figsize=(7, 5.5), layout="constrained")).add_subplot()
        for (trainer, scores), marker in zip(table.items(), "oxs+", strict=False):
            axes.plot(list(scores.values()), list(scores), marker, label=trainer)
        axes.set_xlabel("score: 0 is random play, and 1 is PPO tuned for the task")
        axes.invert_yaxis()
        axes.grid(color="#eee")
        figure.legend(loc="outside upper right", ncols=4, frameon=False)
        figure.savefig(plot, dpi=100)


def main():
    parser = suite_parser(__doc__)
    parser.add_argument("--trainers", nargs="+", default=["pronk", "sb3"], help="or a commit")
    parser.add_argument("--plot", type=Path, help="a picture of the scores")
    parser.add_argument("--suite", choices=SUITES, default="breadth")
    args, flags = parser.parse_known_args()
    print(machine(), *flags, flush=True)
    tasks = chosen_tasks(args.only, args.suite, args.times)
    jobs = [(x, task, seed) for seed in args.seeds for x in args.trainers for task in tasks]
    # Stable-Baselines3 takes no Sequence, Graph or Text, which are what those modules' tasks have.
    # It fails on Snake, whose count of steps leaves its space, and it has no several agents.
    jobs = [x for x in jobs if x[0] != "sb3" or not re.search("shape|Snake|mpe2", x[1]["env"])]
    show(results_of(run, jobs, flags, args.results), args.trainers, args.plot)


if __name__ == "__main__":
    main()
