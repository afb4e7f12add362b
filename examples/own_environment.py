"""Train a policy with memory on a home-made market, then use it.

Run it from this folder: python own_environment.py
The same from the command line: pronk train own_environment:Market --lstm
docs/experiments.md takes it through a whole experiment.
"""

import gymnasium as gym
import numpy as np
from pronk.launch import train
from pronk.policy import load_policy

TRENDS = np.random.default_rng(0).choice([-1, 1], 3000)  # a made-up history
PERIODS = {"train": (0, 2000), "validation": (2000, 2500), "test": (2500, 3000)}


class Market(gym.Env):
    """Go short, flat or long. News at every third step tells the trend until the next news."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, split="train", fee=0.0):
        self.period, self.fee = PERIODS[split], fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.np_random.integers(self.period[0], self.period[1] - 10)
        self.t, self.price, self.position, self.profit = 0, 100.0, 0, 0.0
        return self._observe(), {}

    def step(self, action):
        reward = float(action * self.trend - self.fee * abs(action - self.position))
        self.price, self.position = self.price + self.trend, action
        self.t, self.profit = self.t + 1, self.profit + reward
        info = {"position": action, "profit": self.profit}
        return self._observe(), reward, False, self.t == 30, info

    def set_fee(self, fee):
        self.fee = fee

    def _observe(self):
        self.trend = TRENDS[self.start + self.t // 3]
        return np.array([self.price, self.trend * (self.t % 3 == 0)], np.float32)


def follow_the_news(observation):
    """A hand-written baseline, which trades only in the step of the news."""
    return int(observation[1])


if __name__ == "__main__":
    # Without memory the best return is 10; with it, 30.
    summary = train(Market, lstm=True, steps="300k", stop_at_return=27, log_info=["position"])
    policy, env = load_policy(summary["run_dir"]), Market()
    observation, _ = env.reset(seed=0)
    policy.reset()
    profit, over = 0.0, False
    while not over:
        observation, reward, _, over, _ = env.step(policy.act(observation, greedy=True))
        profit += reward
    print(f"Profit in one episode: {profit}")
