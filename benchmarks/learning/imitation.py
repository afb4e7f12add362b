"""LunarLander after imitating a scripted pilot: python -m benchmarks.learning.imitation [--seeds 3]

The aim is a return of 200 within 20k steps of PPO, and never under 80% of the pilot's on the way.
Every score is the mean of the same 100 greedy episodes, or for the pilot of 100 others.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import evaluate, machine, train

ENV, PILOT = "envpool/LunarLander-v3", "pilot:land"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--steps", default="20k")
args, flags = parser.parse_known_args()

print(machine())
pilot = evaluate(PILOT, "--env", ENV, "--episodes", 100)["mean_return"]
print(f"The pilot scores {pilot:.0f}.")
for seed in range(args.first_seed, args.first_seed + args.seeds):
    with tempfile.TemporaryDirectory() as folder:
        measuring = "--eval-steps", 4000, "--eval-episodes", 100
        words = ENV, "--imitate", PILOT, "--steps", args.steps, "--seed", seed, *measuring, *flags
        run = train(*words, keep=Path(folder))
        sampled = evaluate(folder, "--episodes", 100)["mean_return"]
    scores = {x["eval_at_steps"]: x["eval_return"] for x in run["metrics"] if "eval_return" in x}
    curve = ", ".join(f"{score:.0f} at {steps:,}" for steps, score in sorted(scores.items()))
    print(f"Seed {seed}: {curve}; the lowest is {min(scores.values()) / pilot:.0%} of the pilot's.")
    print(f"  With sampled actions it ends at {sampled:.0f}. {run['output'].splitlines()[1]}")
