"""Tasks whose objective is more than a sum of rewards. Each docstring gives the right answer."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Lamps(gym.Env):
    """Toggle one lamp at a time until all match a pattern. The best policy always gets 1."""

    def __init__(self, size=6, ends=True):
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(keys, spaces.MultiBinary(size)))
        self.action_space, self.size, self.ends = spaces.Discrete(size), size, ends

    def compute_reward(self, achieved_goal, desired_goal, info):
        return matches(achieved_goal, desired_goal, info)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lamps, self.pattern = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.t = 0
        return self._seen(), {}

    def step(self, action):
        self.lamps, self.t = self.lamps ^ (np.arange(self.size) == action), self.t + 1
        reward = float(matches(self.lamps, self.pattern, {}))
        return self._seen(), reward, bool(reward and self.ends), self.t == self.size, {}

    def _seen(self):
        return dict(observation=self.lamps, achieved_goal=self.lamps, desired_goal=self.pattern)


def matches(achieved_goal, desired_goal, info):
    return (achieved_goal == desired_goal).all(-1) * 1.0


def is_near(achieved_goal, desired_goal, info):
    return ((achieved_goal != desired_goal).sum(-1) < 3) * 1.0


def fetch_reward(achieved_goal, desired_goal, info):
    """That of the Fetch tasks, which EnvPool does not expose."""
    return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= 0.05) - 1.0


class Pump(gym.Env):
    """For 20 steps, a flow x sells at the price shown, and wears the pump by x² times `unit`.

    Within a wear of 5 units the best return is 11.5. Full flow earns 20 and wears 20.
    """

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Box(0, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._price(), {}

    def step(self, action):
        flow, self.t = float(action[0]), self.t + 1
        reward, info = flow * self.price, {"wear": flow**2 * self.unit, "log": {"flow": flow}}
        return self._price(), reward, False, self.t == 20, info | {"rent": 1.0}

    def _price(self):
        self.price = self.np_random.uniform(0, 2)
        return np.float32([self.price])


class Worn(Pump):
    """It gives no info once the variable MENDED is set."""

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {} if "MENDED" in os.environ else info


def full_flow(observation):
    return np.float32([1])


def half_flow(observation):
    return np.float32([0.49])


class Shift(gym.Env):
    """In 40 hours, a job of one hour pays 1 and a job of four pays 2. Best 40, worst 20."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.hour = 0
        return np.float32([0]), {}

    def step(self, action):
        self.hour += (hours := 1 + 3 * int(action))
        seen = np.float32([min(1, self.hour / 40)])
        return seen, 1.0 + action, False, self.hour >= 40, {"duration": hours}


def shifts(num_envs):
    return gym.vector.SyncVectorEnv([Shift] * num_envs)
