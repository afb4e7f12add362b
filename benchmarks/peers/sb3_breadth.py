"""Stable-Baselines3's PPO with its default settings, on one task of the breadth suite.

sb3_breadth.py ENV STEPS SEED EPISODES
"""

import json
import pkgutil
import sys
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


class OneOfAPool(gym.Env):
    def __init__(self, name, seed):
        import envpool

        self.pool = envpool.make_gymnasium(name, num_envs=1, num_threads=1, seed=seed)
        self.observation_space = self.pool.single_observation_space
        self.action_space = self.pool.single_action_space

    def reset(self, *, seed=None, options=None):
        return self.first(self.pool.reset()[0]), {}

    def step(self, action):
        *results, _ = self.pool.step(action[None])
        return *map(self.first, results), {}

    def first(self, batch):
        return {k: x[0] for k, x in batch.items()} if isinstance(batch, dict) else batch[0]


def make(name, seed):
    """Small images are flattened, because its CNN needs sides of 36 or more."""
    if name.startswith("envpool/"):
        env = OneOfAPool(name.removeprefix("envpool/"), seed)
    else:
        env = pkgutil.resolve_name(name)() if ":" in name else gym.make(name)
    return gym.wrappers.FlattenObservation(env)


name, (steps, seed, episodes), start = sys.argv[1], map(int, sys.argv[2:]), time.monotonic()
torch.set_num_threads(1)
model = PPO("MlpPolicy", make(name, seed), seed=seed, device="cpu").learn(steps)
seconds = time.monotonic() - start
mean = evaluate_policy(model, Monitor(make(name, seed + 1000)), episodes, deterministic=False)[0]
print(json.dumps({"mean_return": float(mean), "seconds": seconds}))
