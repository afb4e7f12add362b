"""Runs with planted causes, before and after following the learning verdict's advice."""

import sys

from planted import PLANTED

from benchmarks.harness import machine, train

# In the tests, that one has a task that no policy can do better on.
CASES = PLANTED | {"large_kl": ("CartPole-v1", dict(learning_rate=0.3))}


def run(env, settings):
    flags = [f"--{k}" if x is True else f"--{k}={x}" for k, x in settings.items()]
    return train(env, "--steps", "40k", *flags)


print(machine())
for planted in sys.argv[1:] or CASES:
    env, settings = CASES[planted]
    before = run(env, settings)
    verdict = before["verdict"]["learning"]
    print(f"{planted}: return {before['mean_return']:.3g}. {verdict['text']}", flush=True)
    if verdict["change"]:
        after = run(env, settings | verdict["change"])
        print(f"  With that change, {after['mean_return']:.3g}.", flush=True)
