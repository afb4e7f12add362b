"""The environments of `knowing.py`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Windy(gym.Env):
    """A drone holds its place for 100 steps, with an unknown mass in a wind that wanders."""

    observation_space = spaces.Dict(sensors=box(4), truth=box(3))
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.at, self.speed, self.t = rng.normal(0, 1, 2), np.zeros(2), 0
        self.wind, self.mass = rng.normal(0, 1, 2), rng.uniform(0.5, 2)
        return self._seen(), {}

    def step(self, action):
        self.wind = 0.98 * self.wind + self.np_random.normal(0, 0.2, 2)
        self.speed = 0.8 * self.speed + 0.2 * (1.5 * action + self.wind) / self.mass
        self.at, self.t = self.at + 0.2 * self.speed, self.t + 1
        return self._seen(), -float(np.hypot(*self.at)), False, self.t == 100, {}

    def _seen(self):
        sensors = np.hstack([self.at, self.speed]) + self.np_random.normal(0, 0.1, 4)
        return {
            "sensors": sensors.astype("f4"),
            "truth": np.hstack([self.wind, self.mass]).astype("f4"),
        }


class BlindToTheWind(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict(sensors=env.observation_space["sensors"])

    def observation(self, observation):
        return {"sensors": observation["sensors"]}


class StateAlone(gym.vector.VectorObservationWrapper):
    """A robot of MuJoCo Playground without its privileged state."""

    def __init__(self, env):
        super().__init__(env)
        self.single_observation_space = spaces.Dict(state=env.single_observation_space["state"])
        self.observation_space = gym.vector.utils.batch_space(
            self.single_observation_space, env.num_envs
        )

    def observations(self, observations):
        return {"state": observations["state"]}


class Dispatch(gym.Env):
    """For 10 steps, a courier goes to one of four depots, and is paid the best order there.

    Worth grows with an order's price and falls with its distance. A step's reward is a share of
    the best that could be had, so the best return is 10 for any number of orders.
    """

    observation_space = spaces.Dict(
        courier=box(1),
        orders=spaces.Sequence(spaces.Dict(at=box(1), depot=spaces.Discrete(4), price=box(1))),
    )
    action_space = spaces.Discrete(4)

    def __init__(self, least=2, most=8):
        self.counts = least, most + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._deal(), {}

    def step(self, action):
        reward = self.worth[self.depots == action].max(initial=0) / self.worth.max()
        self.t += 1
        return self._deal(), float(reward), self.t == 10, False, {}

    def _deal(self):
        rng = self.np_random
        count, courier = rng.integers(*self.counts), rng.random(1, "f4")
        places, prices = rng.random((2, count, 1), "f4")
        self.depots = rng.integers(4, size=count)
        self.worth = np.exp(4 * (prices - np.abs(places - courier))[:, 0])
        orders = zip(places, self.depots, prices, strict=True)
        return {
            "courier": courier,
            "orders": tuple(dict(at=a, depot=d, price=p) for a, d, p in orders),
        }
