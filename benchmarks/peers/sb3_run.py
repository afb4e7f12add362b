"""Stable-Baselines3's PPO, set up as its users do.

Usage: python sb3_run.py reference|cheap SECONDS. It prints the trained steps per second.
"""

import sys
import time

import ale_py
import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

gym.register_envs(ale_py)


def reference():
    envs = make_atari_env("PongNoFrameskip-v4", n_envs=8, vec_env_cls=SubprocVecEnv)
    stacked = VecFrameStack(envs, 4)
    return PPO("CnnPolicy", stacked, n_steps=128, batch_size=256, n_epochs=1, device="cpu")


def cheap():
    envs = make_vec_env("CartPole-v1", n_envs=64)
    return PPO("MlpPolicy", envs, n_steps=32, batch_size=256, n_epochs=1, device="cpu")


def rate(model, seconds):
    batch = model.n_steps * model.n_envs
    model.learn(batch)
    start, before = time.monotonic(), model.num_timesteps
    while time.monotonic() - start < seconds:
        model.learn(batch, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.monotonic() - start)


def best_rate(workload, seconds):
    model = {"reference": reference, "cheap": cheap}[workload]()
    rates = [rate(model, seconds / 2 if workload == "cheap" else seconds)]
    if workload == "cheap":  # A network this small can be faster on one thread.
        torch.set_num_threads(1)
        rates.append(rate(model, seconds / 2))
    model.env.close()
    return round(max(rates))


if __name__ == "__main__":
    print(best_rate(sys.argv[1], float(sys.argv[2])))
