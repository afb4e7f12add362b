"""Environments for the benchmarks. MiniGrid needs `pip install minigrid`."""

import time

import gymnasium as gym
import numpy as np
from awkward_envs import Plain


def cartpole_without_velocities():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


def minigrid_memory():
    """The agent's 7x7 view as object types. The reward is 1 for the right choice, and else 0."""
    import minigrid  # noqa: F401

    space = gym.spaces.MultiDiscrete(np.full((7, 7), 11))
    env = gym.make("MiniGrid-MemoryS7-v0")
    env = gym.wrappers.TransformObservation(env, lambda x: x["image"][..., 0], space)
    return gym.wrappers.TransformReward(env, lambda reward: float(reward > 0))


class Computes(Plain):
    """A simulator that uses this much CPU for each step."""

    def __init__(self, step_seconds=0.0005):
        self.step_seconds = step_seconds

    def step(self, action):
        until = time.thread_time() + self.step_seconds
        while time.thread_time() < until:
            sum(range(200))
        return super().step(action)
