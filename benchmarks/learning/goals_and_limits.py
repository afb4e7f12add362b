"""Goals, limits and durations, on default settings. It needs the envpool extra."""

from benchmarks.harness import evaluate, train
from benchmarks.learning.by_seed import run_by_seed

_TRUST = "--allow", "objective_envs", "--allow", "tasks"


def scored(folder, words, *more):
    seconds = train(*words, keep=folder)["seconds"]
    return evaluate(folder, *_TRUST, *more) | {"seconds": seconds}


def fetch(task, steps):
    def run(folder, flags):
        goal = "--goal-reward", "objective_envs:fetch_reward", "--log-info", "is_success"
        words = f"envpool/Fetch{task}-v4", "--algo", "sac", *goal, "--steps", steps, *flags
        found = scored(folder, words, "--greedy", "--episodes", 192)
        return f"success {found['info']['is_success']:.2f} in {found['seconds']:.0f} s"

    run.__name__ = task.lower()
    return run


def lamps(folder, flags):
    words = "objective_envs:Lamps", "--env-kwargs", "size=12", "--algo", "sac", "--steps", "20k"
    found = scored(folder, [*words, *flags], "--greedy", "--episodes", 500)
    return f"success {found['mean_return']:.2f}"


def pump(folder, flags):
    results = []
    for unit in 1, 1000:
        words = "objective_envs:Pump", "--env-kwargs", f"unit={unit}", "--limit", f"wear={5 * unit}"
        found = scored(folder / str(unit), [*words, "--steps", "200k", *flags], "--episodes", 2000)
        results.append(f"return {found['mean_return']:.2f}, wear {found['costs']['wear']:.4g}")
    return "; ".join(results)


def cheetah(folder, flags):
    """A limit of 25 steps over the speed limit, beside fixed penalties for each such step."""
    results, limit = [], ("--limit", "speeding=25")
    for penalty in None, 0.3, 1, 3, 10, 30:
        # A limit that is never reached only makes a run report its costs.
        own = ("--limit", "speeding=1e9", "--train-wrappers", f"tasks:Fined(fine={penalty})")
        words = "HalfCheetah-v5", "--wrappers", "tasks:Speeding", *(own if penalty else limit)
        found = scored(folder / str(penalty), [*words, "--steps", "1M", *flags])
        results.append(
            f"{penalty or 'limit'}: {found['mean_return']:.0f} at {found['costs']['speeding']:.1f}"
        )
    return "; ".join(results)


def shift(folder, flags):
    words = "objective_envs:Shift", "--durations", "duration", "--steps", "30k", *flags
    return f"return {scored(folder, words, '--episodes', 200)['mean_return']:.1f}"


fetches = fetch("Reach", "10k"), fetch("Push", "200k"), fetch("PickAndPlace", "500k")
run_by_seed(__doc__, *fetches, lamps, pump, cheetah, shift)
