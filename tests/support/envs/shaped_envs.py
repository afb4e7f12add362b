"""Problems whose observation has a structure. Each `*_rule` is a scripted reference."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Jobs(gym.Env):
    """Run the waiting jobs one by one. Each has a duration and a weight, and the weights of
    those that wait are a cost for each unit of time. The action is a place in the sequence."""

    def __init__(self, most=12):
        self.most, self.action_space = most, spaces.Discrete(most)
        self.observation_space = spaces.Sequence(spaces.Box(0, 1, (2,), np.float32), stack=True)

    def action_masks(self):
        return np.arange(self.most) < len(self.jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.np_random.random(
            (self.np_random.integers(self.most // 2, self.most + 1), 2), np.float32
        )
        return self.jobs, {}

    def step(self, action):
        cost = float(self.jobs[action, 0] * self.jobs[:, 1].sum())
        self.jobs = np.delete(self.jobs, action, 0)
        return self.jobs, -cost, not len(self.jobs), False, {}


def jobs_rule(jobs):
    """The optimum: the most weight for its duration goes first."""
    return int((jobs[:, 1] / jobs[:, 0]).argmax())


class Guards(gym.Env):
    """Post guards on the nodes of a random graph until every edge has one at an end.

    Each guard costs 1. A node shows only whether it has a guard, and the action is a node."""

    def __init__(self, most=20):
        self.most, self.action_space = most, spaces.Discrete(most)
        self.observation_space = spaces.Graph(
            spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(1)
        )

    def action_masks(self):
        return np.pad(self.guarded == 0, (0, self.most - len(self.guarded)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = int(self.np_random.integers(3 * self.most // 4, self.most + 1))
        pairs = np.array(
            [self.np_random.choice(count, 2, replace=False) for _ in range(3 * count // 2)]
        )
        self.links = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0).astype(np.int32)
        self.guarded = np.zeros(count, np.float32)
        return self._graph(), {}

    def step(self, action):
        self.guarded[action] = 1
        return self._graph(), -1.0, bool(self.guarded[self.links].any(1).all()), False, {}

    def _graph(self):
        return spaces.GraphInstance(
            self.guarded[:, None].copy(), np.zeros(len(self.links), np.int64), self.links
        )


def guards_rule(graph):
    """Greedy, and near the optimum: the node with the most unguarded edges."""
    open_links = graph.edge_links[~graph.nodes[graph.edge_links, 0].any(1)]
    return int(np.bincount(open_links[:, 0]).argmax())


_COLOURS, _SHAPES = ("red", "green", "blue", "white"), ("ball", "key", "box")
_PHRASES = "take the {}", "bring me the {} please", "where is the {}", "{}"


class Errands(gym.Env):
    """A sentence names one of four things by colour and shape. Picking it pays 1, ten times."""

    observation_space = spaces.Dict(
        order=spaces.Text(40, charset="abcdefghijklmnopqrstuvwxyz "),
        shelf=spaces.MultiDiscrete([[len(_COLOURS), len(_SHAPES)]] * 4),
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._ask(), {}

    def step(self, action):
        reward, self.t = float(action == self.wanted), self.t + 1
        return self._ask(), reward, self.t >= 10, False, {}

    def _ask(self):
        shelf = np.stack(np.divmod(self.np_random.choice(12, 4, replace=False), 3), 1)
        self.wanted = self.np_random.integers(4)
        colour, shape = shelf[self.wanted]
        phrase = _PHRASES[self.np_random.integers(len(_PHRASES))]
        return {"order": phrase.format(f"{_COLOURS[colour]} {_SHAPES[shape]}"), "shelf": shelf}


def errands_rule(seen):
    return [f"{_COLOURS[c]} {_SHAPES[s]}" in seen["order"] for c, s in seen["shelf"]].index(True)


class Sampled(gym.Env):
    """Every kind of structure at once, at random. Its graph may have no edges, or no nodes."""

    observation_space = spaces.Dict(
        board=spaces.Box(0, 5, (5, 5), np.int32),
        counter=spaces.Discrete(3000, start=7),
        net=spaces.Graph(spaces.Discrete(3), spaces.Box(0, 1, (2,))),
        order=spaces.Text(12, charset="ab 左右é"),
        planes=spaces.Box(0, 1, (6, 5, 2)),
        prices=spaces.Box(0, 1, (4, 2)),
        speed=spaces.Box(0, 1, (1,)),
        standing=spaces.Discrete(4),
    )

    def __init__(self, kind="choice"):
        choices, number = spaces.MultiDiscrete([4, 25]), spaces.Box(-1, 1, (1,))
        kinds = dict(choice=spaces.Discrete(4), number=number, all=spaces.Tuple([choices, number]))
        self.action_space = kinds[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self._seen(), {}

    def step(self, action):
        ends = self.np_random.random(2) < 0.1
        return self._seen(), self.np_random.normal(), *map(bool, ends), {}

    def _seen(self):
        seen, count = self.observation_space.sample(), int(self.np_random.integers(5))
        nodes, links = self.np_random.integers(3, size=count), None
        if count > 1:
            links = self.np_random.integers(count, size=(count, 2))
        edges = None if links is None else self.np_random.random((count, 2), np.float32)
        return seen | {"net": spaces.GraphInstance(nodes, edges, links)}
