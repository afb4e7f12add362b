"""The environment and the baseline of docs/tutorial.md."""

import gymnasium as gym
import numpy as np


class House(gym.Env):
    """Keep a house above 19 degrees for two days. Power costs four times as much in the evening."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))  # the temperature and the hour
    action_space = gym.spaces.Discrete(3)  # the heater is off, low or high

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hours, self.temperature = 0, self.np_random.uniform(16, 22)
        return self.observe(), {}

    def step(self, action):
        price = 4 if 17 <= self.hours % 24 < 21 else 1
        outside = self.np_random.normal(8, 3)
        self.temperature += action + 0.07 * (outside - self.temperature)
        self.hours += 1
        cold = max(0, 19 - self.temperature)
        return self.observe(), float(-price * action - 3 * cold), False, self.hours == 48, {}

    def observe(self):
        return np.array([self.temperature, self.hours % 24], np.float32)


def thermostat(observation):
    return 2 if observation[0] < 18.5 else 1 if observation[0] < 20 else 0
