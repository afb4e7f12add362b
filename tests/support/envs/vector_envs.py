"""Vector environments with habits of their own, and environments whose masks come late."""

import gymnasium as gym
import numpy as np
from games import Nim
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

NUMBER = Box(0, 99, (1,))
TREES = {
    "box": (NUMBER, lambda x: x),
    "dict": (Dict(a=NUMBER, b=NUMBER), lambda x: {"a": x, "b": x}),
    "tuple": (Tuple([NUMBER, NUMBER]), lambda x: (x, x)),
}


class Counters(VectorEnv):
    """Environment i shows 10 i plus its step, pays 1, and is cut and reset after 3 + i steps."""

    def __init__(self, num_envs, declared="SameStep", tree="box", finals=None, key="final_obs"):
        self.num_envs, self.finals, self.key = num_envs, finals, key
        self.metadata = {"autoreset_mode": AutoresetMode(declared)} if declared else {}
        self.single_observation_space, self.tree = TREES[tree]
        self.single_action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = np.zeros(self.num_envs, int)
        return self.tree(self._numbers()), {}

    def step(self, actions):
        self.t += 1
        cut, last = self.t == 3 + np.arange(self.num_envs), self._numbers()
        self.t[cut] = 0
        given = {
            "each": [self.tree(x) if over else None for x, over in zip(last, cut, strict=True)],
            "batch": self.tree(last),
            "ended each": [self.tree(x) for x in last[cut]],
            "ended batch": self.tree(last[cut]),
            "nonsense": np.zeros((7, 7)),
        }
        info = {self.key: given[self.finals]} if self.finals and cut.any() else {}
        return self.tree(self._numbers()), np.ones(self.num_envs), cut & False, cut, info

    def _numbers(self):
        return (self.t + 10 * np.arange(self.num_envs)).astype("f4")[:, None]


class MaskedLater(gym.Env):
    """From step `after` on, info forbids action 2, which pays best."""

    observation_space, action_space = NUMBER, Discrete(3)

    def __init__(self, after=1, length=5):
        self.after, self.length = after, length

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        info = {"illegal": float(self.t >= self.after and action == 2)}
        self.t += 1
        if self.t >= self.after:
            info["action_mask"] = np.array([1, 1, 0], np.int8)
        return np.zeros(1, "f4"), float(action), self.t == self.length, False, info


def masked_later(num_envs):
    makers = [lambda i=i: MaskedLater(length=3 + i) for i in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


class NimMaskedLater(Nim):
    def reset(self, seed=None, options=None):
        super().reset()
        self.infos = {agent: {} for agent in self.agents}

    def play(self, agent, action):
        self._leave(self.sticks)
        return super().play(agent, action)


class Seeded(Counters):
    def __init__(self, num_envs, seed=None):
        super().__init__(num_envs)
        self.seed = seed


def seeded_pair(seed=None):
    return Seeded(2, seed)


class Maze(MaskedLater):
    def __init__(self, seed=None):
        super().__init__()
        self.seed = seed


def plain_pool(num_envs):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)


def wrapped_pool(num_envs):
    return gym.wrappers.vector.ClipReward(plain_pool(num_envs), 0, 1)
