"""Stable-Baselines3's PPO with its default settings, on one task of a suite.

A task with an action mask gets MaskablePPO.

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
# Unchecked distributions and the fused form of its own Adam are faster, and no different.
torch.distributions.Distribution.set_default_validate_args(False)
fused = dict(optimizer_kwargs=dict(eps=1e-5, fused=True))
if hasattr((env := make(name, seed)).unwrapped, "action_masks"):
    from sb3_contrib import MaskablePPO as PPO
    from sb3_contrib.common.maskable.evaluation import evaluate_policy
model = PPO("MlpPolicy", env, policy_kwargs=fused, seed=seed, device="cpu").learn(steps)
seconds = time.monotonic() - start
mean = evaluate_policy(model, Monitor(make(name, seed + 1000)), episodes, deterministic=False)[0]
print(json.dumps({"mean_return": float(mean), "seconds": seconds}))
