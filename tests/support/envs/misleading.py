"""Environments whose scores mislead if they are counted naively."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class EarlyLuck(gym.Env):
    """Whatever the policy does, three episodes in four win 1 at once, and the rest last long."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, wait=100):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lucky = self.np_random.random() < 0.75
        self.left = 1 if self.lucky else self.wait
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.left -= 1
        won = float(self.lucky)
        return np.zeros(1, "f4"), won, not self.left, False, {"won": won}


class OtherLuck(EarlyLuck):
    """A second task of the same kind."""


class ByHeart(gym.Env):
    """Each split has its own 16 rows with arbitrary answers. Best 20, and 10 on another split."""

    observation_space, action_space = Box(-1, 1, (8,)), Discrete(2)

    def __init__(self, split="train"):
        rng = np.random.default_rng(list(split.encode()))
        self.rows = rng.uniform(-1, 1, (16, 8)).astype("f4")
        self.answers = rng.integers(2, size=16)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self._draw(), {}

    def step(self, action):
        reward, self.left = self._pay(action), self.left - 1
        return self._draw(), reward, not self.left, False, {}

    def _draw(self):
        self.row = self.np_random.integers(16)
        return self.rows[self.row]

    def _pay(self, action):
        return float(action == self.answers[self.row])


class Noise(ByHeart):
    """Every policy's true mean is 0."""

    def _pay(self, action):
        return self.np_random.normal(size=2)[action]
