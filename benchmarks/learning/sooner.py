"""The time from the command to a score of 0.8, beside PPO with the Zoo's tuned settings.

pronk runs on its defaults, and shares the file `--results` with the breadth suite. The peers are
SBX and Stable-Baselines3, on the tasks that the Zoo has. Each run has one core. It needs what the
breadth suite needs, and pip install rl_zoo3 sbx-rl
"""

import statistics
import subprocess
import sys
import time

from benchmarks import ROOT
from benchmarks.harness import machine
from benchmarks.learning.suite import chosen_tasks, good_return, results_of, run_pronk, suite_parser

LIBRARIES = "sbx", "stable_baselines3"
MOST_RATIO = 20
"""A peer is cut off at this many times pronk's time, and counts as having taken that long. If
pronk never gets there, it counts as this many times slower."""


def peer_seconds(library, task, seed, pinned, limit):
    """None if it has not got there within `limit` seconds."""
    script, start = ROOT / "benchmarks" / "peers" / "zoo_run.py", time.monotonic()
    words = library, task["env"], task["zoo"], seed, good_return(task)
    try:
        subprocess.run(
            [*pinned, sys.executable, script, *map(str, words)], check=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return None
    return time.monotonic() - start


def main():
    args, flags = suite_parser(__doc__).parse_known_args()
    print(machine(), *flags, flush=True)
    tasks = [task for task in chosen_tasks(args.only, times=args.times) if "zoo" in task]
    jobs = [("pronk", task, seed) for seed in args.seeds for task in tasks]
    ours = results_of(run_pronk, jobs, flags, args.results)
    seconds = {(x["env"], x["seed"]): x["good_seconds"] for x in ours}

    def better_peer(_, task, seed, pinned, __):
        """Only the better one counts, so the second is cut off at the time of the first."""
        best = {"library": None, "good_seconds": MOST_RATIO * seconds[task["env"], seed]}
        for library in LIBRARIES:
            if took := peer_seconds(library, task, seed, pinned, best["good_seconds"]):
                best = {"library": library, "good_seconds": took}
        return best

    jobs = [("zoo", task, seed) for _, task, seed in jobs if seconds[task["env"], seed]]
    peers = {(x["env"], x["seed"]): x for x in results_of(better_peer, jobs, flags, args.results)}
    ratios = []
    for (env, seed), own in seconds.items():
        if peer := peers.get((env, seed)):
            ratios.append(min(MOST_RATIO, peer["good_seconds"] / own))
            text = (
                f"{own:.0f} s, {peer['library'] or 'both cut off at'} {peer['good_seconds']:.0f} s"
            )
        else:
            ratios.append(1 / MOST_RATIO)
            text = "never"
        print(f"  {env:36} seed {seed}: pronk {text}: {ratios[-1]:.2f}x")
    print(f"pronk is {statistics.geometric_mean(ratios):.2f} times sooner, as a geometric mean.")


if __name__ == "__main__":
    main()
