"""A privileged critic and entities, on default settings. Further flags go to `pronk train`."""

from benchmarks.harness import evaluate, train
from benchmarks.learning.by_seed import run_by_seed


def trained(run, *words):
    train(*words, keep=run)
    return run


def score(run, episodes, *words):
    return evaluate(run, "--episodes", episodes, "--allow", "knowing_tasks", *words)["mean_return"]


def hidden_wind(folder, flags):
    """The target is for the privileged critic to match the other in half the steps."""
    steps, results = 100_000, []
    for name, share, more in (
        ("sensors alone", 1, ["--wrappers", "knowing_tasks:BlindToTheWind"]),
        ("sensors alone", 2, ["--wrappers", "knowing_tasks:BlindToTheWind"]),
        ("critic-only", 2, ["--critic-only", "truth"]),
    ):
        words = "knowing_tasks:Windy", "--steps", steps // share, *more, *flags
        found = score(trained(folder / f"{name}-{share}", *words), 500)
        results.append(f"{name} after {steps // share:,} steps {found:.1f}")
    return "; ".join(results)


def go1(folder, flags):
    """EnvPool's quadruped follows a joystick. It needs the envpool extra."""
    results = []
    for name, more in (
        ("sensors alone", ["--wrappers", "knowing_tasks:StateAlone"]),
        ("critic-only", ["--critic-only", "privileged_state"]),
    ):
        words = "envpool/Go1JoystickFlatTerrain-v1", "--steps", "1M", *more, *flags
        results.append(f"{name} {score(trained(folder / name, *words), 64):.2f}")
    return "; ".join(results)


def entities(folder, flags):
    """The target is 9 with 20 orders, of a best return of 10."""
    run = trained(folder, "knowing_tasks:Dispatch", "--steps", 300_000, *flags)
    few, many = (score(run, 200, *x) for x in ([], ["--env-kwargs", "least=20,most=20"]))
    return f"return {few:.2f} with 2 to 8 orders, and {many:.2f} with 20"


run_by_seed(__doc__, hidden_wind, go1, entities)
