"""CartPole with a millisecond of work in each step, as a physics engine might need.

docs/tuning.md uses it to find out what to rent.
"""

import time

import gymnasium as gym


class Slow(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        done = time.thread_time() + 0.001
        while time.thread_time() < done:
            pass
        return super().step(action)
