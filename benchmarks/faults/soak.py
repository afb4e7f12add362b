"""Memory and lag with far more actors than the learner can serve.

Usage: python -m benchmarks.faults.soak [SECONDS]
"""

import sys

from benchmarks.harness import machine, train

seconds = sys.argv[1] if len(sys.argv) > 1 else 600
run = train(
    "CartPole-v1", "--actors", 48, "--envs-per-actor", 1, "--epochs", 100, "--seconds", seconds
)
print(machine())
for line in run["metrics"][10 :: len(run["metrics"]) // 6] + run["metrics"][-1:]:
    print(
        f"{line['seconds']:5.0f} s  {line['actors']} actors, "
        f"waiting {line['actor_time']['wait']:.0%}  {line['steps_per_second']:,.0f} steps/s  "
        f"memory {line['memory_bytes'] / 1e6:.0f} MB"
    )
print(
    f"lag at most {run['lag_max']} (max_lag 2), "
    f"{run['dropped_steps']} of {run['steps']:,} steps dropped"
)
