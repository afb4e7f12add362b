"""The command line of the benchmarks that run named tasks for each of some seeds."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import machine


def run_by_seed(description, *tasks):
    """Each task takes a folder and flags for `pronk train`, and returns a line of results."""
    named = {task.__name__.replace("_", "-"): task for task in tasks}
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("tasks", type=lambda text: text.split(","), help=", ".join(named))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args, flags = parser.parse_known_args()
    print(machine(), *flags)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.tasks:
            for seed in args.seeds:
                place = (args.keep or Path(folder)) / f"{name}-{seed}"
                text = named[name](place, ["--seed", seed, *flags])
                print(f"{name} seed {seed}: {text}", flush=True)
