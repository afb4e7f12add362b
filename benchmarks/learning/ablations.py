"""What a third of the breadth suite loses without each mechanism of the default recipe.

It shares the file `--results` with the breadth suite, and needs what that needs.
"""

from statistics import fmean

from benchmarks.harness import machine
from benchmarks.learning.suite import chosen_tasks, mean_scores, results_of, run_pronk, suite_parser

DISCRETE = "MountainCar-v0", "FrozenLake", "Savings"
CONTINUOUS = "MountainCarContinuous", "Pendulum", "LunarLanderContinuous", "Swimmer"
EITHER = DISCRETE + CONTINUOUS
# The flag that turns each off, and the tasks whose kind of action it applies to.
WITHOUT = {
    "--no-two-traces": EITHER,
    "--final-value-weight=1": EITHER,
    "--no-refresh-targets": EITHER,
    "--no-critic-norm": EITHER,
    "--critic-rate-factor=1": EITHER,
    "--no-stagger-episodes": EITHER,
    "--novelty-weight=0": EITHER,
    "--entropy-floor=0": DISCRETE,
    "--no-anneal-std": CONTINUOUS,
    "--bounds-weight=0": CONTINUOUS,
}


def scores(words, flags, args):
    """Each task's mean score over the seeds."""
    tasks = [task for task in chosen_tasks(words) if task in chosen_tasks(args.only)]
    jobs = [("pronk", task, seed) for seed in args.seeds for task in tasks]
    return mean_scores(results_of(run_pronk, jobs, flags, args.results))


def main():
    args, flags = suite_parser(__doc__).parse_known_args()
    print(machine(), *flags, flush=True)
    whole = scores(EITHER, flags, args)
    for flag, words in WITHOUT.items():
        found = scores(words, [*flags, flag], args)
        if changes := {env: value - whole[env] for env, value in found.items()}:
            listed = ", ".join(f"{env} {change:+.2f}" for env, change in changes.items())
            print(
                f"{flag}: the mean moves by {fmean(changes.values()):+.2f} ({listed})", flush=True
            )


if __name__ == "__main__":
    main()
