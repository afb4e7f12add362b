"""simple_spread as one agent's task: each agent is a row of a vector environment. It needs mpe2."""

import gymnasium as gym
import numpy as np
from mpe2 import simple_spread_v4

WORLDS = 4


class Spread(gym.vector.VectorEnv):
    """A time limit cuts every episode after 25 steps. A random policy scores about -26."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(self):
        self.worlds = [simple_spread_v4.parallel_env() for _ in range(WORLDS)]
        self.agents = self.worlds[0].possible_agents
        self.num_envs = WORLDS * len(self.agents)
        self.single_observation_space = self.worlds[0].observation_space(self.agents[0])
        self.single_action_space = self.worlds[0].action_space(self.agents[0])

    def reset(self, *, seed=None, options=None):
        seeds = [None] * WORLDS if seed is None else range(seed, seed + WORLDS)
        starts = [world.reset(seed=each)[0] for world, each in zip(self.worlds, seeds, strict=True)]
        return self._stacked(starts), {}

    def step(self, actions):
        moves = iter(actions.tolist())
        results = [world.step({name: next(moves) for name in self.agents}) for world in self.worlds]
        *tables, _ = zip(*results, strict=True)
        observations, rewards, terminated, truncated = map(self._stacked, tables)
        if truncated.all():
            return self.reset()[0], rewards, terminated, truncated, {"final_obs": observations}
        return observations, rewards, terminated, truncated, {}

    def _stacked(self, tables):
        return np.array([table[name] for table in tables for name in self.agents])
