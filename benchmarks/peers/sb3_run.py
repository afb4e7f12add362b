"""Stable-Baselines3's PPO, set up as its users do.

Usage: python sb3_run.py reference|cheap|breakout SECONDS. The last line printed is the trained
steps per second or, for breakout, the steps made and the mean score of the last 100 games.
"""

import statistics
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


def breakout(seconds):
    """With the RL Zoo's settings for Atari, whose schedules span 10M steps."""
    deadline = time.monotonic() + seconds
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=8, seed=0), 4)
    model = PPO(
        "CnnPolicy",
        envs,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        ent_coef=0.01,
        seed=0,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        device="cpu",
    )
    model.learn(10_000_000, callback=lambda *_: time.monotonic() < deadline)
    return model.num_timesteps, statistics.mean(game["r"] for game in model.ep_info_buffer)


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
    workload, seconds = sys.argv[1], float(sys.argv[2])
    print(*breakout(seconds) if workload == "breakout" else [best_rate(workload, seconds)])
