"""The default settings on the twenty tasks of breadth.toml, beside Stable-Baselines3's default PPO.

Each run's result is added to the file `--results` as it ends, so the same command goes on after
an interruption. Further flags go to `pronk train`. It needs the envpool extra, and
pip install 'gymnasium[mujoco]' minigrid MinAtar stable-baselines3
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from pronk.config.fields import parse_setting

from benchmarks import ROOT
from benchmarks.harness import evaluate, machine, release, train

TASKS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["tasks"]
EPISODES = 64


def score(task, mean_return):
    return min(1.2, max(0.0, (mean_return - task["floor"]) / (task["reference"] - task["floor"])))


def run(trainer, task, seed, core, more):
    """Train on one core, and return the mean of fresh episodes with sampled actions."""
    pinned = ["taskset", "-c", str(core)]
    if trainer == "sb3":
        words = task["env"], parse_setting("steps", task["steps"]), seed, EPISODES
        script = ROOT / "benchmarks" / "peers" / "sb3_breadth.py"
        said = subprocess.check_output([*pinned, sys.executable, script, *map(str, words)])
        return json.loads(said.splitlines()[-1])
    code = contextlib.nullcontext([]) if trainer == "pronk" else release(trainer)
    with tempfile.TemporaryDirectory() as folder, code as prefix:
        flags = "--steps", task["steps"], "--seed", seed, *more
        summary = train(task["env"], *flags, keep=folder, prefix=[*pinned, *prefix])
        mean = evaluate(folder, "--episodes", EPISODES)["mean_return"]
    return {"mean_return": mean, "seconds": summary["seconds"]}


def show(results, trainers, plot):
    """Print each task's mean score over the seeds that it has, and draw them."""
    table = {}
    for trainer in trainers:
        own = [x for x in results if x["trainer"] == trainer]
        runs = {task["env"]: [x for x in own if x["env"] == task["env"]] for task in TASKS}
        table[trainer] = scores = {
            task["env"]: statistics.fmean(score(task, x["mean_return"]) for x in found)
            for task in TASKS
            if (found := runs[task["env"]])
        }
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
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--results", type=Path, default=Path("breadth.jsonl"))
    parser.add_argument("--trainers", nargs="+", default=["pronk", "sb3"], help="or a commit")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--only", nargs="+", default=[""], help="tasks whose names hold these")
    parser.add_argument("--plot", type=Path, help="a picture of the scores")
    args, more = parser.parse_known_args()
    print(machine(), *more, flush=True)
    args.results.touch()
    results = [json.loads(line) for line in args.results.read_text().splitlines()]
    results = [x for x in results if x["flags"] == more]
    done, free = {(x["trainer"], x["env"], x["seed"]) for x in results}, SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free.put(core)

    def work(job):
        trainer, task, seed = job
        core = free.get()
        try:
            result = run(trainer, task, seed, core, more)
        finally:
            free.put(core)
        result |= {"trainer": trainer, "env": task["env"], "seed": seed, "flags": more}
        with args.results.open("a") as file:
            file.write(f"{json.dumps(result)}\n")
        return result

    tasks = [task for task in TASKS if any(word in task["env"] for word in args.only)]
    jobs = [(x, task, seed) for seed in args.seeds for x in args.trainers for task in tasks]
    with ThreadPoolExecutor(len(cores)) as pool:
        results += pool.map(work, [x for x in jobs if (x[0], x[1]["env"], x[2]) not in done])
    show(results, args.trainers, args.plot)


if __name__ == "__main__":
    main()
