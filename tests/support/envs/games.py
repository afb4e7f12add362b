"""Small PettingZoo environments."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """Plays out a `script`: for each move, the mover, what everyone is paid, and who is done.

    An observation is the number of moves made so far, plus 100 for the second agent.
    """

    metadata = {}
    possible_agents = ["a_0", "a_1"]
    script = [
        ("a_0", {"a_0": 1, "a_1": 2}, {}),
        ("a_1", {"a_0": 4, "a_1": 8}, {}),
        ("a_0", {"a_0": 16, "a_1": 32}, {"a_0": "ended", "a_1": "cut"}),
    ]

    def observation_space(self, agent):
        return spaces.Box(0, 200, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.t + 100 * self.possible_agents.index(agent)], np.float32)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[0]

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        paid, done = self.play(agent, action)
        self._cumulative_rewards[agent] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | paid
        self._accumulate_rewards()
        for who, how in done.items():
            (self.terminations if how == "ended" else self.truncations)[who] = True
        self.t += 1
        self.agent_selection = self.agents[self.t % 2]

    def play(self, agent, action):
        mover, paid, done = self.script[self.t]
        assert agent == mover
        return paid, done


class OverAtOnce(Turns):
    """The second agent loses before its first move."""

    script = [("a_0", {"a_0": 1, "a_1": -1}, {"a_0": "ended", "a_1": "ended"})]


class EmptyChair(Turns):
    """The third agent is possible, but never there."""

    possible_agents = ["a_0", "a_1", "a_2"]

    def reset(self, seed=None, options=None):
        super().reset()
        self.agents.remove("a_2")
        for table in self.rewards, self._cumulative_rewards, self.terminations, self.truncations:
            del table["a_2"]


class Nim(Turns):
    """Take one or two of 7 sticks, and win by taking the last. The mask is in info."""

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def observe(self, agent):
        return self.sticks

    def reset(self, seed=None, options=None):
        super().reset()
        self._leave(7)

    def play(self, agent, action):
        assert self.infos[agent]["action_mask"][action], "an illegal move"
        self._leave(self.sticks - 1 - action)
        if self.sticks:
            return {}, {}
        paid = {other: 1 if other == agent else -1 for other in self.agents}
        return paid, dict.fromkeys(self.agents, "ended")

    def render(self):
        return np.full((16, 16, 3), 30 * self.sticks, np.uint8)

    def _leave(self, sticks):
        self.sticks = sticks
        mask = np.array([sticks >= 1, sticks >= 2], np.int8)
        self.infos = {agent: {"action_mask": mask, "sticks": sticks} for agent in self.agents}


class OtherNim(Nim):
    pass


class Crowd(ParallelEnv):
    """Each agent is paid up to 1 a step for naming the target that it sees.

    picker_0 is cut after step 6, picker_1 dies after step 2, picker_2 joins after step 3 and ends
    with the rest, and the pointer, whose action is a number, is there throughout. So the best
    returns are 6, 2, 3 and 6.
    """

    metadata = {}
    possible_agents = ["picker_0", "picker_1", "picker_2", "pointer"]

    def __init__(self, nan_rate=0.0):
        self.nan_rate = nan_rate

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "pointer" else spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "pointer" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.t, self.agents = 0, ["picker_0", "picker_1", "pointer"]
        return self._observe(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        rewards = {
            agent: max(0.0, 1 - abs(np.ravel(action - self.targets[agent])[0]))
            for agent, action in actions.items()
        }
        if self.rng.random() < self.nan_rate:
            rewards["pointer"] = np.nan
        self.t += 1
        present = self.agents + ["picker_2"] * (self.t == 3)
        cut = {x: self.t == 6 and x == "picker_0" for x in present}
        ended = {x: self.t == (2 if x == "picker_1" else 6) and not cut[x] for x in present}
        self.agents = [x for x in present if not (cut[x] or ended[x])]
        return self._observe(present), rewards, ended, cut, {}

    def _observe(self, agents):
        self.targets = {
            x: self.rng.uniform(-1, 1, 1).astype("f4") if x == "pointer" else self.rng.integers(3)
            for x in agents
        }
        return dict(self.targets)


class Scripted(ParallelEnv):
    """Plays out a `script`: for each step, who is then alive, who sees, and what all are paid.

    An observation is the number of steps so far. A script that leaves someone alive repeats.
    """

    metadata = {}
    possible_agents = ["red_0", "blue_0"]
    script = ()

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self._observe("rb"), {}

    def step(self, actions):
        assert set(actions) == set(self.seeing)
        alive, seeing, pay = self.script[self.t % len(self.script)]
        self.t += 1
        ended = {agent: agent[0] not in alive for agent in self.agents}
        self.agents = [agent for agent in self.possible_agents if agent[0] in alive]
        rewards = dict(zip(self.possible_agents, pay, strict=True))
        return self._observe(seeing), rewards, ended, {}, {}

    def _observe(self, seeing):
        self.seeing = [agent for agent in self.possible_agents if agent[0] in seeing]
        return {agent: np.array([self.t], np.float32) for agent in self.seeing}


class Busy(Scripted):
    """Red is busy for two steps, and for the second of them so is blue."""

    script = [("rb", "b", (1, 10)), ("rb", "", (2, 20)), ("rb", "rb", (4, 40)), ("", "", (8, 80))]


class Respawning(Scripted):
    """Red dies, returns, and dies again before the end. Its two lives beat blue's one."""

    script = [("b", "b", (3, 1)), ("rb", "rb", (0, 1)), ("b", "b", (2, 1)), ("", "", (0, 1))]


class Endless(Scripted):
    script = Respawning.script[:2]


class Asleep(Scripted):
    script = [("rb", "", (0, 0))]
