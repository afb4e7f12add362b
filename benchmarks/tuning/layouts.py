"""`--actors auto` and `pronk tune` against a grid of real runs, and predictions against runs.

Usage: python -m benchmarks.tuning.layouts [cartpole pong computing waiting predictions timers]
"""

import json
import subprocess
import sys
import time
import timeit
from statistics import median

from pronk.system.timing import PhaseTimer

from benchmarks.harness import PRONK, machine, train

ROUNDS = 3
# Each is (environment and settings, seconds for a run, the grid's (actors, environments each)).
SMALL = [(1, 8), (1, 16), (1, 32), (2, 8), (2, 16), (4, 4)]
GRIDS = {
    "cartpole": ("CartPole-v1", 7, SMALL),
    "pong": ("PongNoFrameskip-v4 --preset atari-fast", 24, [(1, 32), (2, 8), (2, 16), (4, 8)]),
    "computing": ("tasks:Computes", 11, SMALL),
    "waiting": (
        "awkward_envs:SlowButAlive --env-kwargs step_seconds=0.005",
        8,
        [(4, 4), (16, 1), (24, 2), (32, 1), (40, 1), (48, 1)],
    ),
}
# The learner saturates between 16 and 32 actors, and the batch has room for 64 environments.
ACROSS_THE_KNEE = (
    "awkward_envs:SlowButAlive --env-kwargs step_seconds=0.004 --preset discrete --epochs 60 "
    "--max-lag 3"
)


def tune(words):
    start = time.monotonic()
    result = json.loads(
        subprocess.check_output(
            [*PRONK, "tune", *words.split(), "--json"], stderr=subprocess.DEVNULL
        )
    )
    return result, time.monotonic() - start


def run_at(words, seconds, actors, envs):
    return train(*words.split(), "--seconds", seconds, "--actors", actors, "--envs-per-actor", envs)


def settled_auto(words, seconds):
    """Its steps per second once it has had time to choose, and its last number of actors."""
    lines = train(*words.split(), "--seconds", seconds + 16)["metrics"]
    first, last = next(line for line in lines if line["seconds"] > 14), lines[-1]
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"]), last["actors"]


def spread(rates):
    return f"{median(rates):,.0f} steps/s ({min(rates):,.0f} to {max(rates):,.0f})"


def grid(name):
    """In rounds, since a machine's speed drifts, and the best of single runs is the luckiest."""
    words, seconds, points = GRIDS[name]
    tuned, took = tune(words)
    chosen = tuned["actors"], tuned["envs_per_actor"]
    rates, automatic = {point: [] for point in [*points, chosen]}, []
    for _ in range(ROUNDS):
        for point, found in rates.items():
            found.append(run_at(words, seconds, *point)["steps_per_second"])
        automatic.append(settled_auto(words, seconds))
    best = max(map(median, rates.values()))
    auto, actors = zip(*automatic, strict=True)
    print(name, *(f"  {a}x{e}: {spread(found)}" for (a, e), found in rates.items()), sep="\n")
    print(
        f"  auto: {spread(auto)}, with {actors} actors: {median(auto) / best:.0%} of the best\n"
        f"  tuned in {took:.0f} s to {chosen[0]}x{chosen[1]}: {median(rates[chosen]) / best:.0%}",
        flush=True,
    )


def predictions():
    curve = tune(ACROSS_THE_KNEE)[0]["curve"]
    for actors in 1, 2, 4, 8, 16, 24, 32:
        point = curve[actors - 1]
        layout = "--actors", actors, "--envs-per-actor", point["envs_per_actor"]
        # The speed leaves out the first few batches. This times about 8 s after them.
        run = train(*ACROSS_THE_KNEE.split(), *layout, "--steps", 1024 * (4 + 2 * min(actors, 16)))
        speed, memory = run["steps_per_second"], run["metrics"][-1]["memory_bytes"]
        print(
            f"{actors:3} actors: {speed:6,.0f} steps/s, predicted "
            f"{point['predicted_steps_per_second'] / speed - 1:+.0%}; {memory / 1e6:.0f} MB, "
            f"predicted {point['predicted_memory_bytes'] / memory - 1:+.0%}; "
            f"limited by {point['limited_by']}",
            flush=True,
        )


def timers():
    """The cheapest workload: an actor changes phase twice for each step of its group."""
    timer = PhaseTimer("env")
    switch = timeit.timeit(lambda: timer.enter("env"), number=100_000) / 100_000
    line = run_at("CartPole-v1 --epochs 1", 12, 1, 16)["metrics"][-1]
    share = 2 * switch * line["steps_per_second"] / 16
    print(
        f"timers: {share:.2%} of an actor's time; "
        f"reporting: {line['learner_time']['report']:.2%} of the learner's"
    )


print(machine())
for name in sys.argv[1:] or [*GRIDS, "predictions", "timers"]:
    grid(name) if name in GRIDS else {"predictions": predictions, "timers": timers}[name]()
