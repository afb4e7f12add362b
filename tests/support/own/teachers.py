"""Environments with a known best policy, and functions that play them well or badly."""

import gymnasium as gym
import numpy as np


class Signs(gym.Env):
    """Each of 8 steps shows a number, and pays 1 for its sign. The third action is masked."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show()

    def step(self, action):
        assert action != 3
        reward, self.t = float(action == sign(self.shown)), self.t + 1
        observation, info = self._show()
        return observation, reward, self.t == 8, False, info | {"last": reward}

    def _show(self):
        self.shown = self.np_random.choice([-1, 1], 1) * self.np_random.uniform(0.2, 1, 1)
        return self.shown.astype(np.float32), {"action_mask": np.array([1, 1, 0], np.int8)}


def sign(observation):
    return 1 + int(observation[0] > 0)


def last_legal(observation, mask):
    return 1 + np.flatnonzero(mask)[-1]


class Aim(gym.Env):
    """One step, which costs the distance of the action from 15 + 4 times the observation."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        return self.shown, -abs(float(action[0] - aim(self.shown)[0])), True, False, {}


def aim(observation):
    return 15 + 4 * observation


class Luck(gym.Env):
    """The return is a large random number, plus the first action.

    Action 1 makes the episode longer, and so draws more numbers from the generator.
    """

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.first = float(self.np_random.integers(1000)), None
        return 0, {}

    def step(self, action):
        self.first = action if self.first is None else self.first
        over = not self.first or self.np_random.random() < 0.5
        return 0, (self.luck + self.first) * over, over, False, {}


def zero(observation):
    return 0


def one(observation):
    return 1


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 100


def nim(sticks):
    """The winning move, which leaves a multiple of three."""
    return int(sticks % 3 == 2)


def target(observation):
    """Every agent of `games.Crowd` is paid for naming what it sees."""
    return observation


def loudest(entities):
    """For `knowing_envs.Loudest`."""
    return max(entities, key=lambda x: x["volume"][0])["kind"] if len(entities) else 2
