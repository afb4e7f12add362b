"""A courier chooses which order to deliver next. docs/structures.md trains a policy for it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dispatch(gym.Env):
    """A shift lasts 4 units of time. An order pays its fee if the courier arrives in time."""

    def __init__(self, most=16):
        order = spaces.Dict(
            offset=spaces.Box(-1, 1, (2,)), fee=spaces.Box(0, 1, ()), left=spaces.Box(0, 4, ())
        )
        self.observation_space = spaces.Dict(
            clock=spaces.Box(0, 6, (1,)), orders=spaces.Sequence(order, stack=True)
        )
        self.action_space = spaces.Discrete(most)  # a place in the sequence

    def action_masks(self):
        return np.arange(self.action_space.n) < len(self.orders)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(self.action_space.n // 2, self.action_space.n + 1)
        self.orders = self.np_random.random((count, 4)) * [1, 1, 1, 4]  # x, y, fee, deadline
        self.place, self.clock = np.full(2, 0.5), 0.0
        return self.observe(), {}

    def step(self, action):
        *place, fee, deadline = self.orders[action]
        self.clock += 0.1 + np.linalg.norm(place - self.place)
        self.place, reward = np.array(place), fee * (self.clock <= deadline)
        others = np.delete(self.orders, action, 0)
        self.orders = others[others[:, 3] > self.clock]
        return self.observe(), reward, not len(self.orders), False, {}

    def observe(self):
        orders = np.float32(self.orders - [*self.place, 0, self.clock])
        parts = dict(offset=orders[:, :2], fee=orders[:, 2], left=orders[:, 3])
        return {"clock": np.float32([self.clock]), "orders": parts}


def best_rate(observation):
    """Of the orders that can still be reached, take the one that pays most for its time."""
    orders = observation["orders"]
    times = 0.1 + np.linalg.norm(orders["offset"], axis=1)
    return int(np.argmax(orders["fee"] / times * (times <= orders["left"])))
