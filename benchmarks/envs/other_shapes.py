"""Three problems with a structure, on which nothing was tuned. Each has a scripted rule."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Roads(gym.Env):
    """Drive to a marked town in at most 8 moves. A road costs its length, and failing costs 3."""

    observation_space = spaces.Graph(spaces.MultiBinary(2), spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(10)

    def action_masks(self):
        return np.isin(np.arange(10), self.links[self.links[:, 0] == self.at, 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.count, self.t = int(rng.integers(7, 11)), 0
        ring, lengths = rng.permutation(self.count), np.zeros((self.count, self.count))
        lengths[ring, np.roll(ring, 1)] = rng.uniform(0.1, 1, self.count)
        lengths[*rng.integers(self.count, size=(2, 4))] = rng.uniform(0.1, 1, 4)
        self.lengths = np.maximum(lengths, lengths.T) * (1 - np.eye(self.count))
        self.links, (self.at, self.goal) = np.argwhere(self.lengths), rng.permutation(ring)[:2]
        return self._seen(), {}

    def step(self, action):
        cost, self.at, self.t = self.lengths[self.at, action], action, self.t + 1
        failed = self.t == 8 and self.at != self.goal
        return self._seen(), -cost - 3 * failed, bool(failed or self.at == self.goal), False, {}

    def _seen(self):
        nodes = np.arange(self.count)[:, None] == [self.at, self.goal]
        lengths = np.float32(self.lengths[*self.links.T, None])
        return spaces.GraphInstance(nodes.astype(np.int8), lengths, self.links)


def roads_rule(graph):
    (at, goal), roads = graph.nodes.argmax(0), np.full([len(graph.nodes)] * 2, np.inf)
    roads[*graph.edge_links.T], left = graph.edges[:, 0], np.full(len(roads), np.inf)
    left[goal] = 0
    for _ in roads:
        left = np.minimum(left, (roads + left).min(1))
    return int((roads[at] + left).argmin())


class Harvest(gym.Env):
    """Four times, pick a cell and clear the 3x3 around it. Crops (1) pay, and weeds (2) cost."""

    observation_space, action_space = spaces.Box(0, 2, (8, 8), np.int32), spaces.Discrete(64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.field, self.t = self.np_random.integers(3, size=(8, 8), dtype=np.int32), 0
        return self.field.copy(), {}

    def step(self, action):
        (row, column), reward, self.t = divmod(action, 8), _yields(self.field)[action], self.t + 1
        self.field[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2] = 0
        return self.field.copy(), float(reward), self.t == 4, False, {}


def _yields(field):
    worth = np.pad(np.array([0, 1, -1])[field], 1)
    return np.lib.stride_tricks.sliding_window_view(worth, (3, 3)).sum((2, 3)).ravel()


def harvest_rule(field):
    return int(_yields(field).argmax())


_WAYS = "東西南北"


class Signs(gym.Env):
    """Ten signs each name two ways, in Japanese. One word says whether the first is meant."""

    observation_space, action_space = (
        spaces.Text(12, charset="東西南北のあとまえに"),
        spaces.Discrete(4),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._sign(), {}

    def step(self, action):
        reward, self.t = float(action == signs_rule(self.sign)), self.t + 1
        return self._sign(), reward, self.t == 10, False, {}

    def _sign(self):
        first, second = self.np_random.permutation(list(_WAYS))[:2]
        self.sign = f"{first}の{self.np_random.choice(['あと', 'まえ'])}に{second}"
        return self.sign


def signs_rule(sign):
    return _WAYS.index(sign[0 if "あと" in sign else -1])
