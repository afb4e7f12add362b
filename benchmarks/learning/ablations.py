"""What the breadth suite loses without each mechanism of the default recipe.

It shares the file `--results` with the breadth suite, and needs what that needs. Further flags go
to `pronk train`, so `--envs 256 --times 2` repeats it at another width.
"""

import math
from statistics import fmean, variance

from benchmarks.harness import machine
from benchmarks.learning.suite import chosen_tasks, results_of, run_pronk, score, suite_parser

DISCRETE = ("Acrobot", "MountainCar-v0", "Taxi", "FrozenLake", "LunarLander-v3", "tasks:", "mpe")
FLAGS = {
    "anneal_std": "--no-anneal-std",
    "critic_norm": "--no-critic-norm",
    "critic_rate_factor": "--critic-rate-factor=1",
    "fit_epochs": "--no-fit-epochs",
    "fit_horizon": "--no-fit-horizon",
    "max_kl": "--max-kl=none",
    "novelty_weight": "--novelty-weight=0",
    "stagger_episodes": "--no-stagger-episodes",
    "two_traces": "--no-two-traces",
}


def run_unless_idle(*job):
    """pronk refuses a setting that can have no effect on a task. That gives no return."""
    try:
        return run_pronk(*job)
    except SystemExit as failure:
        if "has no effect" not in str(failure):
            raise
        return {}


def scores(tasks, flags, args):
    """The scores, one for each seed, of each task that the flags apply to."""
    jobs = [("pronk", task, seed) for seed in args.seeds for task in tasks]
    results, found = results_of(run_unless_idle, jobs, flags, args.results), {}
    for (_, task, _), result in zip(jobs, results, strict=True):
        if "mean_return" in result:
            found.setdefault(task["env"], []).append(score(task, result["mean_return"]))
    return found


def compared(without, whole):
    """The mean change with its standard error over the seeds, and each task's own change."""
    changes = {env: fmean(found) - fmean(whole[env]) for env, found in without.items()}
    samples = [side[env] for side in (without, whole) for env in changes]
    errors = (variance(x) / len(x) if len(x) > 1 else math.nan for x in samples)
    listed = ", ".join(f"{env} {change:+.2f}" for env, change in changes.items())
    return f"{fmean(changes.values()):+.3f} ± {sum(errors) ** 0.5 / len(changes):.3f} ({listed})"


def main():
    parser = suite_parser(__doc__)
    parser.add_argument("--without", nargs="+", choices=FLAGS, default=FLAGS, help="each in turn")
    args, flags = parser.parse_known_args()
    print(machine(), *flags, flush=True)
    tasks, discrete = (chosen_tasks(words, times=args.times) for words in (args.only, DISCRETE))
    whole = scores(tasks, flags, args)
    for name in args.without:
        affected = [x for x in tasks if name != "anneal_std" or x not in discrete]
        if without := scores(affected, [*flags, FLAGS[name]], args):
            print(f"Without {name}, the mean moves by {compared(without, whole)}", flush=True)


if __name__ == "__main__":
    main()
