"""Stable-Baselines3's PPO with its default settings, on one task of the breadth suite.

sb3_breadth.py ENV STEPS SEED EPISODES
"""

import json
import sys
import time

import torch
from sb3_envs import make
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

name, (steps, seed, episodes), start = sys.argv[1], map(int, sys.argv[2:]), time.monotonic()
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)  # It is faster, and no different.
model = PPO("MlpPolicy", make(name, seed), seed=seed, device="cpu").learn(steps)
seconds = time.monotonic() - start
mean = evaluate_policy(model, Monitor(make(name, seed + 1000)), episodes, deterministic=False)[0]
print(json.dumps({"mean_return": float(mean), "seconds": seconds}))
