"""The steps per second of Stable-Baselines3 with the settings behind two published results.

Usage: python sb3_published.py push|starpilot SECONDS. It needs envpool and sb3-contrib.
Both results take hours on a CPU, so their time is estimated from this speed and their curves.
"""

import sys
import time

import gymnasium as gym
import numpy as np
import torch
from objective_envs import fetch_reward
from sb3_contrib import TQC
from sb3_envs import OneOfAPool
from stable_baselines3 import PPO, HerReplayBuffer
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn


class Push(OneOfAPool):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return fetch_reward(achieved_goal, desired_goal, info)


def push():
    """TQC with hindsight, as RL Baselines3 Zoo ran it. The Zoo's present batch is 4 times this."""
    model = TQC(
        "MultiInputPolicy",
        Push("FetchPush-v4", 0),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs=dict(n_sampled_goal=4, goal_selection_strategy="future"),
        policy_kwargs=dict(net_arch=[512] * 3, n_critics=2),
        batch_size=512,
        gamma=0.98,
        learning_rate=1e-3,
        device="cpu",
    )
    return model, 200


class Block(nn.Sequential):
    def __init__(self, size):
        for_both = dict(in_channels=size, out_channels=size, kernel_size=3, padding=1)
        super().__init__(nn.ReLU(), nn.Conv2d(**for_both), nn.ReLU(), nn.Conv2d(**for_both))

    def forward(self, x):
        return x + super().forward(x)


class Impala(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 256)
        stages = (
            layer
            for before, size in ((3, 16), (16, 32), (32, 32))
            for layer in (
                nn.Conv2d(before, size, 3, padding=1),
                nn.MaxPool2d(3, 2, 1),
                Block(size),
                Block(size),
            )
        )
        head = nn.ReLU(), nn.Flatten(), nn.Linear(32 * 8 * 8, 256), nn.ReLU()
        self.layers = nn.Sequential(*stages, *head)

    def forward(self, images):
        return self.layers(images)


def starpilot():
    """PPO with IMPALA's ResNet and the sizes of Procgen's paper (arXiv 1912.01588)."""

    def make(seed):
        env = OneOfAPool("StarpilotEasy-v0", seed)
        env.observation_space = gym.spaces.Box(0, 255, env.observation_space.shape, np.uint8)
        return lambda: env

    model = PPO(
        "CnnPolicy",
        DummyVecEnv([make(seed) for seed in range(64)]),
        n_steps=256,
        batch_size=2048,
        n_epochs=3,
        policy_kwargs=dict(features_extractor_class=Impala),
        device="cpu",
    )
    return model, 0


torch.set_num_threads(1)
model, warm_up = {"push": push, "starpilot": starpilot}[sys.argv[1]]()
model.learn(warm_up)
start, before = time.monotonic(), model.num_timesteps
while time.monotonic() - start < float(sys.argv[2]):
    model.learn(200, reset_num_timesteps=False)
print(f"{(model.num_timesteps - before) / (time.monotonic() - start):.1f} steps/s")
