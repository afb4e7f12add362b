"""Small tasks whose best policy a short horizon, a cut reward or wide exploration would miss."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Timed(gym.Env):
    """Episodes of a fixed `length`. A subclass writes `seen` and `pay`."""

    length, action_space = 10, Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.float32(self.seen()), {}

    def step(self, action):
        self.clock += 1
        reward = float(self.pay(action))
        return np.float32(self.seen()), reward, self.clock == self.length, False, {}


class Invest(Timed):
    """Every step pays `tick`. The first move also takes 1 at once, or else 2 at the end."""

    length, observation_space = 20, Box(0, 1, (2,))

    def __init__(self, tick=0.1):
        self.tick, self.waits = tick, False

    def seen(self):
        return [self.waits and self.clock > 0, self.clock / self.length]

    def pay(self, action):
        self.waits = bool(action) if self.clock == 1 else self.waits
        return self.tick + (2 * (self.clock == self.length) if self.waits else self.clock == 1)


class RareRuin(Timed):
    """A bet wins 1, but once in 500 it loses 2,000. Never betting gives 0, and random play -15."""

    observation_space = Box(0, 1, (1,))

    def seen(self):
        return [self.clock / self.length]

    def pay(self, action):
        return action and (-2000 if self.np_random.random() < 1 / 500 else 1)


class LooseBounds(Timed):
    """The right action is -0.5, 0 or 0.5, as a cue says, but the bounds are far wider. Best 10."""

    observation_space, action_space = Box(0, 1, (3,)), Box(-100, 100, (1,))

    def seen(self):
        self.cue = self.np_random.integers(3)
        return np.arange(3) == self.cue

    def pay(self, action):
        return np.exp(-np.square((action[0] - (self.cue - 1) / 2) / 0.3))
