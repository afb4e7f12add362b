"""Several agents on default settings. It needs `pip install pettingzoo pygame-ce mpe2`.

Further flags go to `pronk train`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import evaluate, machine, train

GAMES = "--episodes", 1000
SPEAKER_LISTENER = "mpe2:mpe/simple_speaker_listener-v4"


def rates(result):
    return ", ".join(f"{name} {result[f'{name}_rate']:.1%}" for name in ("win", "draw", "loss"))


def tic_tac_toe(run, flags):
    summary = train("classic/tictactoe-v3", "--self-play", "--steps", "500k", *flags, keep=run)
    result = evaluate(run, "--opponent", "random", "--greedy", *GAMES)
    return summary, f"greedy against random: {rates(result)}"


def connect_four(run, flags):
    summary = train("classic/connect_four-v3", "--self-play", "--steps", "500k", *flags, keep=run)
    snapshots = {int(path.stem[5:]): path for path in (run / "snapshots").iterdir()}
    early = min(steps for steps in snapshots if steps >= summary["steps"] / 4)
    random, earlier = (evaluate(run, "--opponent", x, *GAMES) for x in ("random", snapshots[early]))
    return summary, f"against random: {rates(random)}; against step {early:,}: {rates(earlier)}"


def simple_spread(run, flags):
    summary = train("mpe2:mpe/simple_spread-v4", "--steps", "1M", *flags, keep=run)
    return summary, f"return {evaluate(run, '--episodes', 600)['mean_return']:.2f}"


def speaker_listener(run, flags):
    summary = train(SPEAKER_LISTENER, "--steps", "1M", *flags, keep=run)
    return summary, f"return {evaluate(run, '--episodes', 600)['mean_return']:.2f}"


def deaf_listener(run, flags):
    """The yardstick for that: the same training, with a speaker whose words are cut off."""
    return speaker_listener(run, ["--wrappers", "tasks:without_speech", *flags])


TASKS = {
    task.__name__.replace("_", "-"): task
    for task in (tic_tac_toe, connect_four, simple_spread, speaker_listener, deaf_listener)
}
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("tasks", type=lambda text: text.split(","), help=", ".join(TASKS))
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--keep", type=Path, help="a folder for the runs")
args, more = parser.parse_known_args()
print(machine(), *more)
with tempfile.TemporaryDirectory() as folder:
    for name in args.tasks:
        for seed in args.seeds:
            run = (args.keep or Path(folder)) / f"{name}-{seed}"
            summary, text = TASKS[name](run, ["--seed", seed, *more])
            print(f"{name} seed {seed}, {summary['seconds']:.0f} s: {text}", flush=True)
