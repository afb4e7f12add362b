"""The suites of tasks, and running trainers on them with one core for each run.

Each result is added to a file as its run ends, so the same command goes on after an interruption.
"""

import argparse
import contextlib
import csv
import json
import os
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean

from pronk.config.parsing import parse_setting

from benchmarks.harness import evaluate, release, train

SUITES = {
    x.stem: tomllib.loads(x.read_text())["tasks"] for x in Path(__file__).parent.glob("*.toml")
}
TASKS = [task for suite in SUITES.values() for task in suite]
EPISODES = 64
GOOD_SCORE = 0.8


def score(task, mean_return):
    return min(1.2, max(0.0, (mean_return - task["floor"]) / (task["reference"] - task["floor"])))


def mean_scores(results):
    """The mean score over the seeds of each task that has results, by its environment's name."""
    return {
        task["env"]: fmean(score(task, x) for x in returns)
        for task in TASKS
        if (returns := [x["mean_return"] for x in results if x["env"] == task["env"]])
    }


def good_return(task):
    return task["floor"] + GOOD_SCORE * (task["reference"] - task["floor"])


def suite_parser(description):
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--results", type=Path, default=Path("breadth.jsonl"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--only", nargs="+", default=[""], help="tasks whose names hold these")
    parser.add_argument("--times", type=int, default=1, help="multiplies each task's budget")
    return parser


def chosen_tasks(words, suite="breadth", times=1):
    return [
        task | {"steps": times * parse_setting("steps", task["steps"])}
        for task in SUITES[suite]
        if any(word in task["env"] for word in words)
    ]


def curve_score(task, folder):
    """The score of the training episodes in each tenth of the budget, averaged over the ten."""
    tenths, scores = [[] for _ in range(10)], [0.0]
    with (folder / "episodes.csv").open() as file:
        for row in csv.DictReader(file):
            tenths[min(9, 10 * int(row["steps"]) // task["steps"])].append(float(row["return"]))
    for returns in tenths:
        scores.append(score(task, fmean(returns)) if returns else scores[-1])
    return fmean(scores[1:])


def run_pronk(trainer, task, seed, pinned, flags):
    """`trainer` is `pronk` or a commit. The return is that of fresh episodes, with sampled actions.

    `good_seconds` is when the last 20 training episodes first averaged `good_return`, or None.
    """
    code = contextlib.nullcontext([]) if trainer == "pronk" else release(trainer)
    env = [task["env"]]
    if trainer != "pronk" and task["env"].startswith("envpool/"):
        env = ["tasks:from_envpool", "--env-kwargs", task["env"].replace("envpool/", "task=")]
    with tempfile.TemporaryDirectory() as folder, code as prefix:
        words = *env, "--steps", task["steps"], "--seed", seed, *task.get("flags", ()), *flags
        run = train(*words, keep=folder, prefix=[*pinned, *prefix])
        mean = evaluate(folder, "--episodes", task.get("episodes", EPISODES))["mean_return"]
        settings = tomllib.loads(Path(folder, "config.toml").read_text())
        # The first releases write no episodes.csv.
        curve = curve_score(task, Path(folder)) if trainer == "pronk" else None
    lines = (x for x in run["metrics"] if x["episodes"] >= 20 and x["recent_return"] is not None)
    good = next((x["seconds"] for x in lines if x["recent_return"] >= good_return(task)), None)
    return {
        "mean_return": mean,
        "curve_score": curve,
        "switched_on": [name for name, value in settings.items() if value],
        "lowest_gamma": min(x.get("gamma") or 1 for x in run["metrics"]),
        "seconds": run["seconds"],
        "good_seconds": good,
        "verdict": run["verdict"]["learning"]["text"],
        "steps_per_second": run["steps_per_second"],
    }


def results_of(run, jobs, flags, path):
    """The result of each (trainer, task, seed), from the file at `path` or else from `run`.

    `run` takes those three, the words that pin a command to a free core, and `flags`. A job may
    have further flags of its own after its seed.
    """
    path.touch()
    known, free = [json.loads(line) for line in path.read_text().splitlines()], SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free.put(core)

    def result_of(job):
        trainer, task, seed, *own = job
        words = [*flags, *own]
        name = dict(trainer=trainer, env=task["env"], steps=task["steps"], seed=seed, flags=words)
        if found := next((x for x in known if name.items() <= x.items()), None):
            return found
        core = free.get()
        try:
            result = run(trainer, task, seed, ["taskset", "-c", str(core)], words) | name
        finally:
            free.put(core)
        with path.open("a") as file:
            file.write(f"{json.dumps(result)}\n")
        return result

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(result_of, jobs))
