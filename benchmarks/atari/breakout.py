"""Breakout: 1M steps of atari-fast, then Stable-Baselines3 for the same wall time."""

from benchmarks.harness import machine, train
from benchmarks.speed.trainers import peer_python, run_peer

peer_python("Stable-Baselines3")
print(machine(), flush=True)
run = train("BreakoutNoFrameskip-v4", "--preset", "atari-fast", "--steps", "1M")
seconds = round(run["seconds"])
print(f"pronk: {run['mean_return']:.1f} after {run['steps']:,} steps in {seconds} s", flush=True)
steps, score = run_peer("Stable-Baselines3", "breakout", seconds)
print(f"Stable-Baselines3: {score:.1f} after {steps:,.0f} steps in that time")
