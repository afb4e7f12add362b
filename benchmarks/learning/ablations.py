"""What the breadth suite loses without each mechanism of the default recipe.

This is a fractional factorial experiment. A task has 8 runs, or 16 if over seven mechanisms act on
it, each with a seed of its own. Each mechanism is off in half of them, and those halves are
balanced in every other mechanism. So each run tells about all of them, and the suite costs a third
of what turning off one at a time would. An effect is an average over what the others are set to:
before deleting a mechanism, run the breadth suite without that one alone.

It shares the file `--results` with the breadth suite, and needs what that needs. Further flags go
to `pronk train`, so `--envs 256` repeats it at another width. The seeds count up from the first
of `--seeds`.

`ablations.jsonl` beside this script has the runs of the present recipe. Pass it as `--results` to
see each task's effects, or to add the runs that it lacks. Delete it when the recipe changes.
"""

import math
import random
from statistics import fmean, median

from benchmarks.harness import machine
from benchmarks.learning.suite import chosen_tasks, results_of, run_pronk, score, suite_parser

FLAGS = {
    "anneal_std": "--no-anneal-std",
    "critic_norm": "--no-critic-norm",
    "critic_rate_factor": "--critic-rate-factor=1",
    "fit_horizon": "--no-fit-horizon",
    "max_kl": "--max-kl=none",
    "novelty_weight": "--novelty-weight=0",
    "stagger_episodes": "--no-stagger-episodes",
    "two_traces": "--no-two-traces",
}
LOWERED_GAMMA = 0.9965  # Just under the recipe's gamma, which float32 rounds down.


def is_off(row, column):
    """An entry of Sylvester's Hadamard matrix. Row 0 is the whole recipe."""
    return (row & column).bit_count() % 2


def design(task, whole):
    """The number of runs, and the column of each mechanism that acts in the run `whole`.

    The columns are drawn for each task, so that an interaction of two mechanisms is not taken for
    the same third one on all tasks.
    """
    names = [x for x in FLAGS if x in whole["switched_on"]]
    names = [x for x in names if x != "fit_horizon" or whole["lowest_gamma"] < LOWERED_GAMMA]
    rows = 8 if len(names) < 8 else 16
    columns = random.Random(f"{task['env']} {task['steps']}").sample(range(1, rows), len(names))
    return rows, dict(zip(names, columns, strict=True))


def effects(scores, columns):
    """The change without each mechanism, and the standard error of any one, by Lenth's method."""
    changes = {
        column: fmean(x * (2 if is_off(row, column) else -2) for row, x in enumerate(scores))
        for column in range(1, len(scores))
    }
    sizes = [abs(x) for x in changes.values()]
    error = 1.5 * median(x for x in sizes if x <= 3.75 * median(sizes))
    return {name: (changes[column], error) for name, column in columns.items()}


def show(title, by_task):
    print(title)
    for name in FLAGS:
        if found := {env: x[name] for env, x in by_task.items() if name in x}:
            changes, errors = zip(*found.values(), strict=True)
            mean = f"{fmean(changes):+.3f} ± {math.hypot(*errors) / len(found):.3f} ({len(found)})"
            large = (f"{env} {x:+.2f}" for env, (x, _) in found.items() if abs(x) >= 0.1)
            print(f"  Without {name}: {mean}. {', '.join(large)}")


def main():
    args, flags = suite_parser(__doc__).parse_known_args()
    print(machine(), *flags, flush=True)
    tasks, seed = chosen_tasks(args.only, times=args.times), args.seeds[0]
    wholes = results_of(run_pronk, [("pronk", x, seed) for x in tasks], flags, args.results)
    designs = {x["env"]: design(x, whole) for x, whole in zip(tasks, wholes, strict=True)}
    jobs = [
        ("pronk", task, seed + row, *(FLAGS[x] for x, at in columns.items() if is_off(row, at)))
        for task, (rows, columns) in zip(tasks, designs.values(), strict=True)
        for row in range(rows)
    ]
    results, final, curve = results_of(run_pronk, jobs, flags, args.results), {}, {}
    for task, (env, (_, columns)) in zip(tasks, designs.items(), strict=True):
        own = [x for x in results if x["env"] == env]
        final[env] = effects([score(task, x["mean_return"]) for x in own], columns)
        curve[env] = effects([x["curve_score"] for x in own], columns)
    show("The final score", final)
    show("The mean score during training", curve)


if __name__ == "__main__":
    main()
