"""Environments with hidden facts, entities, or agents that must differ."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


class Sampled(gym.Env):
    """Random observations of any space, in episodes that a time limit cuts after 5 steps."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), self.np_random.random(), False, self.t == 5, {}


def everything():
    """A sensor, a secret, and entities of two kinds."""
    unit = spaces.Dict(at=box(2), kind=spaces.Discrete(3, start=1))
    return Sampled(
        spaces.Dict(
            orders=spaces.Sequence(spaces.Discrete(4), stack=True),
            secret=box(2),
            sensor=box(3),
            units=spaces.Sequence(unit),
        )
    )


class Lottery(gym.Env):
    """One step, which pays the secret, and 1 more for repeating the sensor."""

    observation_space = spaces.Dict(secret=box(1), sensor=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret, self.sensor = self.np_random.uniform(-3, 3), self.np_random.integers(2)
        self.seen = {"secret": np.array([self.secret], "f4"), "sensor": self.sensor}
        return self.seen, {}

    def step(self, action):
        return self.seen, self.secret + (action == self.sensor), True, False, {}


class Loudest(gym.Env):
    """One step, which pays 1 for the kind of the loudest entity, or for 2 if there is none."""

    observation_space = spaces.Sequence(spaces.Dict(kind=spaces.Discrete(2), volume=box(1)))
    action_space = spaces.Discrete(3)

    def __init__(self, least=0, most=4):
        self.counts = least, most + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        volumes = 1000 + rng.random(rng.integers(*self.counts))
        volumes[:1] += 2
        self.seen = tuple(
            {"kind": rng.integers(2), "volume": np.array([x], "f4")}
            for x in rng.permutation(volumes)
        )
        return self.seen, {}

    def step(self, action):
        right = max(self.seen, key=lambda x: x["volume"][0])["kind"] if self.seen else 2
        return self.seen, float(action == right), True, False, {}


class Counter(gym.Env):
    """Counts up in a buffer that it reuses. A time limit cuts an episode after 3 steps."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2), count=box(1))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.seen = {"action_mask": np.ones(2, "i1"), "count": np.zeros(1, "f4")}

    def reset(self, *, seed=None, options=None):
        self.seen["count"][0] = self.seen["count"][0] // 10 * 10 + 10
        return self.seen, {}

    def step(self, action):
        self.seen["count"] += 1
        return self.seen, 0.0, False, self.seen["count"][0] % 10 == 3, {}


def counters(num_envs, mode):
    return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def vector_of_everything(num_envs):
    return gym.vector.SyncVectorEnv([everything] * num_envs, autoreset_mode="SameStep")


class Chores(ParallelEnv):
    """Two workers see only the time, and are paid 1 a step if they choose differently.

    A time limit cuts the game after 10 steps. The `state` is 100 more than the time.
    """

    metadata = {}
    possible_agents = ["worker_0", "worker_1"]

    def __init__(self, state="always"):
        self.has_state = state

    def observation_space(self, agent):
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        if self.has_state == "never" or (self.has_state == "in play" and not self.agents):
            raise NotImplementedError
        return np.array([100.0 + self.t], "f4")

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self.each(np.zeros(1, "f4")), self.each({})

    def step(self, actions):
        self.t += 1
        self.agents = [] if self.t == 10 else self.agents
        results = np.array([self.t], "f4"), len(set(actions.values())) - 1.0, False, self.t == 10
        return *map(self.each, results), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
