"""Environments in which the values of the best policy can be worked out by hand."""

import gymnasium as gym
import numpy as np


class Rooms(gym.Env):
    """Stays in room k (0, 1 or 2) at k times `pay` a step, whatever the action.

    If a time limit ends it after five steps, the value is k * pay / (1 - gamma). With `ends`, it
    terminates after each step, and the value is k * pay.
    """

    observation_space = gym.spaces.Box(0, 1, (3,))

    def __init__(self, numbers=False, ends=False, pay=1.0):
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if numbers else gym.spaces.Discrete(2)
        self.ends, self.pay = ends, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.steps = self.np_random.integers(3), 0
        return np.eye(3, dtype=np.float32)[self.room], {}

    def step(self, action):
        self.steps += 1
        seen = np.eye(3, dtype=np.float32)[self.room]
        return seen, float(self.room * self.pay), self.ends, self.steps == 5, {}


class LockedDoor(gym.Env):
    """Action 0 pays 1 and action 1 pays nothing. In the second of two states, which take turns,
    action 0 is illegal. Every step is cut by a time limit, so no next mask is ever sent."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {"action_mask": np.array([1 - self.state, 1], np.int8)}

    def step(self, action):
        assert action or not self.state
        self.state = 1 - self.state
        mask = np.array([1 - self.state, 1], np.int8)
        return self.state, float(action == 0), False, True, {"action_mask": mask}


class Noise(gym.Env):
    """Random images and rewards, in episodes that end at random in both ways."""

    observation_space, action_space = (
        gym.spaces.Box(0, 255, (8, 8), np.uint8),
        gym.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(0, 256, (8, 8), np.uint8), {}

    def step(self, action):
        random = self.np_random
        image, (ended, cut) = random.integers(0, 256, (8, 8), np.uint8), random.random(2) < 0.12
        return image, random.normal(), bool(ended), bool(cut), {}
