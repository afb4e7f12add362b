"""Runs that do not learn, each for a known cause."""

import numpy as np
from awkward_envs import Plain
from gymnasium import spaces


class NeverPays(Plain):
    def _reward(self, action):
        return 0.0


class PaysLate(Plain):
    """Only the first of 20 moves counts, and it is paid for at the end."""

    observation_space = spaces.Box(0, 1, (4,))
    horizon = hold = 20

    def _observe(self):
        return np.append(super()._observe() * (self.t == 0), self.t / 20).astype("f4")

    def _reward(self, action):
        if self.t == 0:
            self.right = action == self.target
        return float(self.t == 19 and self.right)


class Drifts(Plain):
    """A cost that no move changes, cut by a time limit."""

    time_limited = True

    def _reward(self, action):
        return -self.np_random.random()


class Loose(Plain):
    """It pays for a number near the target's index, within bounds that are far too wide."""

    action_space = spaces.Box(-1e4, 1e4, (1,))

    def _reward(self, action):
        return float(abs(action[0] - self.target) < 0.5) + 0.01 * self.np_random.normal()


PLANTED = {
    "loose_bounds": ("planted:Loose", {}),
    "large_kl": ("planted:Drifts", dict(learning_rate=1)),
    "small_kl": ("awkward_envs:Plain", dict(learning_rate=1e-7)),
    "large_entropy": ("awkward_envs:Plain", dict(entropy_weight=100)),
    "no_reward": ("planted:NeverPays", {}),
    "short_horizon": ("planted:PaysLate", dict(gamma=0.5)),
    "unclear": ("planted:Drifts", {}),
}
