"""Train a policy with memory on a home-made market, then use it.

Run it from this folder: python own_environment.py
The same from the command line: pronk train own_environment:Market --lstm --gamma 0.999
"""

import gymnasium as gym
import numpy as np
from pronk.launch import train
from pronk.policy import load_policy


class Market(gym.Env):
    """Go short, flat or long. News at every third step tells the trend until the next news."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.price = 0, 100.0
        return self._observe(), {}

    def step(self, action):
        self.price += self.trend
        profit = float(action * self.trend)
        self.t += 1
        return self._observe(), profit, False, self.t == 30, {"position": action}

    def _observe(self):
        if self.t % 3 == 0:
            self.trend = self.np_random.choice([-1, 1])
        return np.array([self.price, self.trend * (self.t % 3 == 0)], np.float32)


if __name__ == "__main__":
    # Without memory the best return is 10; with it, 30.
    summary = train(
        Market, lstm=True, gamma=0.999, steps="300k", stop_at_return=27, log_info=["position"]
    )
    policy, env = load_policy(summary["run_dir"]), Market()
    observation, _ = env.reset(seed=0)
    policy.reset()
    profit, over = 0.0, False
    while not over:
        observation, reward, _, over, _ = env.step(policy.act(observation, greedy=True))
        profit += reward
    print(f"Profit in one episode: {profit}")
