"""What the breadth suite loses without each mechanism of the default recipe.

It shares the file `--results` with the breadth suite, and needs what that needs. Further flags go
to `pronk train`, so `--envs 256 --times 2` repeats it at another width.
"""

from statistics import fmean

from benchmarks.harness import machine
from benchmarks.learning.suite import chosen_tasks, mean_scores, results_of, run_pronk, suite_parser

DISCRETE = ("Acrobot", "MountainCar-v0", "Taxi", "FrozenLake", "LunarLander-v3", "tasks:", "mpe")
# The flag that turns each off, and the kind of action that it applies to.
WITHOUT = {
    "--no-anneal-std": "continuous",
    "--no-stagger-episodes": "any",
    "--bounds-weight=0": "continuous",
    "--critic-rate-factor=1": "any",
    "--no-two-traces": "any",
    "--no-critic-norm": "any",
    "--novelty-weight=0": "any",
}


def scores(actions, flags, args):
    """Each task's mean score over the seeds."""
    tasks = chosen_tasks(args.only, times=args.times)
    if actions == "continuous":
        discrete = chosen_tasks(DISCRETE, times=args.times)
        tasks = [task for task in tasks if task not in discrete]
    jobs = [("pronk", task, seed) for seed in args.seeds for task in tasks]
    return mean_scores(results_of(run_pronk, jobs, flags, args.results))


def main():
    args, flags = suite_parser(__doc__).parse_known_args()
    print(machine(), *flags, flush=True)
    whole = scores("any", flags, args)
    for flag, actions in WITHOUT.items():
        found = scores(actions, [*flags, flag], args)
        if changes := {env: value - whole[env] for env, value in found.items()}:
            listed = ", ".join(f"{env} {change:+.2f}" for env, change in changes.items())
            print(
                f"{flag}: the mean moves by {fmean(changes.values()):+.2f} ({listed})", flush=True
            )


if __name__ == "__main__":
    main()
