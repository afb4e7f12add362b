"""A privileged critic, a team's critic and entities, on default settings.

simple-spread needs `pip install pettingzoo mpe2`. Further flags go to `pronk train`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import evaluate, machine, train


def trained(run, *words):
    train(*words, keep=run)
    return run


def score(run, episodes, *words):
    return evaluate(run, "--episodes", episodes, "--allow", "knowing_tasks", *words)["mean_return"]


def hidden_wind(folder, steps, flags):
    """The target is for the privileged critic to match the other in half the steps."""
    steps, results = steps or 100_000, []
    for name, share, more in (
        ("sensors alone", 1, ["--wrappers", "knowing_tasks:BlindToTheWind"]),
        ("sensors alone", 2, ["--wrappers", "knowing_tasks:BlindToTheWind"]),
        ("critic-only", 2, ["--critic-only", "truth"]),
    ):
        words = "knowing_tasks:Windy", "--steps", steps // share, *more, *flags
        found = score(trained(folder / f"{name}-{share}", *words), 500)
        results.append(f"{name} after {steps // share:,} steps {found:.1f}")
    return "; ".join(results)


def simple_spread(folder, steps, flags):
    """The target is -12 for each agent."""
    run = trained(folder, "mpe2:mpe/simple_spread-v4", "--steps", steps or 1_000_000, *flags)
    return f"return {score(run, 600):.2f}"


def entities(folder, steps, flags):
    """The target is 9 with 20 orders, of a best return of 10."""
    run = trained(folder, "knowing_tasks:Dispatch", "--steps", steps or 100_000, *flags)
    few, many = (score(run, 200, *x) for x in ([], ["--env-kwargs", "least=20,most=20"]))
    return f"return {few:.2f} with 2 to 8 orders, and {many:.2f} with 20"


TASKS = {task.__name__.replace("_", "-"): task for task in (hidden_wind, simple_spread, entities)}
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("tasks", type=lambda text: text.split(","), help=", ".join(TASKS))
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--steps", type=int, help="in place of each task's own number")
parser.add_argument("--keep", type=Path, help="a folder for the runs")
args, more = parser.parse_known_args()
print(machine(), *more)
with tempfile.TemporaryDirectory() as folder:
    for name in args.tasks:
        for seed in args.seeds:
            place = (args.keep or Path(folder)) / f"{name}-{seed}"
            text = TASKS[name](place, args.steps, ["--seed", seed, *more])
            print(f"{name} seed {seed}: {text}", flush=True)
