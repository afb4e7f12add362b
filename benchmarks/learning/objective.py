"""Whether the defaults maximise the return that the user sees, on tasks that mislead a learner.

Further flags go to `pronk train`.
"""

from benchmarks.harness import evaluate, train
from benchmarks.learning.by_seed import run_by_seed


def scored(run, name, steps, episodes, *flags):
    """The return of sampled actions, and the cause that the verdict names."""
    summary = train(f"misleading_tasks:{name}", "--steps", steps, *flags, keep=run)
    result = evaluate(run, "--episodes", episodes, "--allow", "misleading_tasks")
    return result["mean_return"], summary["verdict"]["learning"]["cause"]


def invest(folder, flags):
    found = []
    for tick in 0.1, 0.01:
        words = "--env-kwargs", f"tick={tick}", *flags
        mean, _ = scored(folder / str(tick), "Invest", "30k", 200, *words)
        found.append(f"{mean:.3f} of {20 * tick + 2:g}")
    return " and ".join(found)


def rare_ruin(folder, flags):
    return f"return {scored(folder, 'RareRuin', '300k', 10_000, *flags)[0]:.2f}"


def loose_bounds(folder, flags):
    return "return {:.2f}, cause {}".format(*scored(folder, "LooseBounds", "30k", 200, *flags))


run_by_seed(__doc__, invest, rare_ruin, loose_bounds)
