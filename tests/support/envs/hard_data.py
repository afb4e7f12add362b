"""Environments whose rewards or observations are easy to spoil."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Side(gym.Env):
    """Ten steps that each pay 1 for naming which side of `offset` the first number lies on.

    The second number is `constant`. A `glitch` is added to the reward of step `at`, once.
    """

    action_space = Discrete(2)

    def __init__(self, offset=0, declared="float32", real=None, constant=9.81, glitch=0.0, at=0):
        bound = np.inf if "float" in declared else np.iinfo(declared).max
        self.observation_space = Box(0 if declared[0] == "u" else -bound, bound, (2,), declared)
        self.offset, self.dtype, self.constant = offset, real or declared, constant
        self.glitch, self.at, self.steps = glitch, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == self.side) + self.glitch * (self.steps == self.at)
        return self.show(), reward, self.steps % 10 == 0, False, {}

    def show(self):
        self.side = int(self.np_random.integers(2))
        return np.array([self.offset + 2 * self.side - 1, self.constant], object).astype(self.dtype)


class Lottery(gym.Env):
    """One step. Action 0 pays `sure`, and action 1 pays `prize` once in `odds` times."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def __init__(self, sure=1.0, prize=1e4, odds=400, usual=0.0):
        self.sure, self.prize, self.odds, self.usual = sure, prize, odds, usual

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        drawn = self.prize if self.np_random.random() < 1 / self.odds else self.usual
        return np.zeros(2, np.float32), drawn if action else self.sure, True, False, {}
