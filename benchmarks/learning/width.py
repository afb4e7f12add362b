"""The time to a score of 0.8 against the number of actors, with a simulator that waits 20 ms.

pronk gets no flag but the budget and `--actors`. Sample Factory gets as many workers, in its own
environment under .venv-peers/, and is cut off at `MOST_RATIO` times pronk's time.
"""

import itertools
import json
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from pronk.learner.logs import metric_lines

from benchmarks import ROOT
from benchmarks.harness import machine, train
from benchmarks.learning.suite import chosen_tasks, good_return, suite_parser
from benchmarks.speed.trainers import peer_python

MOST_RATIO = 3


def pronk_seconds(task, actors, seed):
    """From the command until the last 20 episodes reach the score, or None."""

    def reached(run):
        return any((x["recent_return"] or -1e9) >= good_return(task) for x in metrics_of(run))

    words = "--wrappers", "tasks:SlowSimulator", "--steps", task["steps"], "--seed", seed
    lines = train(task["env"], *words, "--actors", actors, until=reached)["metrics"]
    good = (x for x in lines if (x["recent_return"] or -1e9) >= good_return(task))
    return next((x["seconds"] for x in good), None)


def metrics_of(run):
    return [json.loads(line) for _, line in metric_lines(run)]


def peer_seconds(task, actors, seed, limit):
    script, start = ROOT / "benchmarks" / "peers" / "sample_factory_slow.py", time.monotonic()
    words = task["env"], actors, seed, good_return(task), limit
    command = [peer_python("Sample Factory"), script, *map(str, words)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.monotonic() - start if "reached" in said.splitlines() else None


def draw(times, path):
    from matplotlib.figure import Figure

    axes = (figure := Figure(figsize=(6, 4), layout="constrained")).add_subplot()
    for label, by_actors in times.items():
        known = {n: statistics.median(x) for n, x in by_actors.items() if None not in x}
        axes.loglog(list(known), list(known.values()), "o-", label=label)
    axes.set(xlabel="actors", ylabel="seconds to a score of 0.8")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = suite_parser(__doc__)
    # The budget is twice the suite's, so that a wide run gets there too.
    parser.set_defaults(only=["Acrobot", "Pendulum", "MountainCarContinuous"], times=2)
    parser.add_argument("--actors", nargs="+", type=int, default=[8, 32, 128])
    parser.add_argument("--no-peer", action="store_true", help="each worker needs 300 MB")
    parser.add_argument("--plot", type=Path, default=Path("width.png"))
    args, times = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    print(machine(), flush=True)
    tasks = chosen_tasks(args.only, times=args.times)
    for task, actors, seed in itertools.product(tasks, args.actors, args.seeds):
        found = {"pronk": (own := pronk_seconds(task, actors, seed))}
        if own and not args.no_peer:
            found["Sample Factory"] = peer_seconds(task, actors, seed, MOST_RATIO * own)
        for trainer, seconds in found.items():
            times[f"{trainer}, {task['env']}"][actors].append(seconds)
            text = f"{seconds:.0f} s" if seconds else "not reached"
            print(f"{task['env']}, {actors} actors, seed {seed}, {trainer}: {text}", flush=True)
    draw(times, args.plot)


if __name__ == "__main__":
    main()
