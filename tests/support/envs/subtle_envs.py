"""Small environments that a trainer easily gets wrong. Each docstring gives the right answer."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def _floats(*numbers):
    return np.array(numbers, np.float32)


class _Counted(gym.Env):
    """Counts steps in `t`. A subclass writes `show` and `play`, and perhaps `begin`."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def begin(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.show(), {}

    def step(self, action):
        self.t += 1
        reward, terminated, truncated = self.play(action)
        return self.show(), float(reward), bool(terminated), bool(truncated), {}


class Calendar(_Counted):
    """Each reset moves on to the next of 20 recorded days, and day k returns k whatever the policy
    does. The mean of 20 episodes is 9.5."""

    day = -1

    def begin(self):
        self.day = (self.day + 1) % 20

    def show(self):
        return _floats(self.day / 20)

    def play(self, action):
        return self.day / 5, self.t >= 5, False


class Setpoint(_Counted):
    """Ten steps, each paying up to 1 for an action near `aim`. Best 10, random 2. One
    trained on aim=-0.5 should learn aim=0.5 under --init-from as well as a fresh one does."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, aim=-0.5):
        self.aim = aim

    def show(self):
        return _floats(self.t / 10)

    def play(self, action):
        return max(0, 1 - abs(action[0] - self.aim) / 0.4), self.t >= 10, False


class StickyDoor(_Counted):
    """A door opens by pushing or by pulling, and nothing shows which. Each try costs 1, up to 50.
    Tossing a coin returns -2, and any fixed action -25.5. An export should be able to sample, or
    say that its greedy action is far worse than the policy that was trained."""

    def begin(self):
        self.way = int(self.np_random.integers(2))

    def show(self):
        return _floats(1)

    def play(self, action):
        return -1, action == self.way, self.t >= 50


class HiddenArm(_Counted):
    """Ten pulls. One of two arms pays 1 throughout an episode, and only the reward shows which.
    Best 9.5 for a memory that reads its last action and reward, and 5 for any other policy.
    `tell` puts both into the observation."""

    def __init__(self, tell=False):
        self.size = 4 if tell else 1
        self.observation_space = spaces.Box(0, 1, (self.size,), np.float32)

    def begin(self):
        self.good, self.last = int(self.np_random.integers(2)), (0, 0, 0)

    def show(self):
        return _floats(self.t / 10, *self.last)[: self.size]

    def play(self, action):
        self.last = action == 0, action == 1, action == self.good
        return action == self.good, self.t >= 10, False


class Shapes(_Counted):
    """Name the bar, post or square in a 40x40 picture, ten times. Best 10, random 3.3. The case is
    about speed: on two cores, one of them kept busy by another program, the defaults should be
    about as fast as --learner-threads 1."""

    observation_space = spaces.Box(0, 255, (40, 40), np.uint8)
    action_space = spaces.Discrete(3)

    def show(self):
        self.kind, picture = int(self.np_random.integers(3)), np.zeros((40, 40), np.uint8)
        height, width = ((3, 12), (12, 3), (6, 6))[self.kind]
        y, x = self.np_random.integers(0, 28, 2)
        picture[y : y + height, x : x + width] = 255
        return picture

    def play(self, action):
        return action == self.kind, self.t >= 10, False


class Decoy(ParallelEnv):
    """After five steps both agents are paid 1, or 10 if the scout gave itself up with action 1 on
    its first move. Its share then arrives in `rewards` after its death. Best 10, random 5.5.
    Training must credit that reward, or warn that it is dropped."""

    metadata = {}
    possible_agents = ["scout", "runner"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.gone = list(self.possible_agents), 0, False
        return self._for_all(_floats(0, 0)), self._for_all({})

    def step(self, actions):
        self.t += 1
        self.gone = self.gone or bool(self.t == 1 and actions["scout"] == 1)
        over = self.t >= 5
        ended = {"scout": over or self.gone, "runner": over}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        seen, prize = _floats(self.t / 5, self.gone), (10.0 if self.gone else 1.0) * over
        return (
            self._for_all(seen),
            self._for_all(prize),
            ended,
            self._for_all(False),
            self._for_all({}),
        )

    def _for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)


class ShownFee(_Counted):
    """Match two numbers, 20 times. Best 0, random about -29. `fee` is shown, and has no effect, so
    training on with another fee must lose nothing."""

    observation_space = spaces.Box(-1, 1, (3,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, fee=0.0):
        self.fee = fee

    def show(self):
        self.aim = self.np_random.uniform(-0.8, 0.8, 2)
        return _floats(*self.aim, self.fee)

    def play(self, action):
        return -np.abs(action - self.aim).sum(), self.t >= 20, False


class RareOrders(_Counted):
    """A quiet sensor reads 5 or 10 on one step in a hundred. The right answer to that pays 1, and
    the wrong one costs 1. Best 2, and 0 for a policy that cannot tell 5 from 10."""

    observation_space = spaces.Box(-1, 11, (1,), np.float32)

    def show(self):
        rare = self.np_random.random() < 0.01
        self.reading = self.np_random.choice([5, 10]) if rare else self.np_random.normal(0, 0.01)
        return _floats(self.reading)

    def play(self, action):
        return (
            (self.reading > 1) * (1 if action == (self.reading > 7) else -1),
            self.t >= 200,
            False,
        )


class BlowsUp(_Counted):
    """For 20 steps, action 0 pays 1 and action 1 pays 2. But action 1 breaks the simulator one time
    in 50, and from then on it shows NaN and costs 100 a step. `safe` has 20, and `risky` -332."""

    def begin(self):
        self.broken = False

    def show(self):
        return _floats(np.nan if self.broken else self.t / 20)

    def play(self, action):
        self.broken |= bool(action and self.np_random.random() < 0.02)
        return -100 if self.broken else 1 + action, self.t >= 20, False


def safe(observation):
    return 0


def risky(observation):
    return 1


class LongValidation(_Counted):
    """Each step pays 1. An episode has 20 steps, or 30,000 with split="validation"."""

    def __init__(self, split="train"):
        self.length = 20 if split == "train" else 30_000

    def show(self):
        return _floats(0)

    def play(self, action):
        return 1, self.t >= self.length, False


class Exchange(_Counted):
    """`token` names a coin, and is no secret. Best 2,000 with BTC, and 20 with ETH."""

    def __init__(self, token="BTC", api_key=None, port=0):
        self.price = {"BTC": 100, "ETH": 1}[token]

    def show(self):
        self.sign = self.np_random.random()
        return _floats(self.sign)

    def play(self, action):
        return self.price * (action == (self.sign > 0.5)), self.t >= 20, False


class OwnDice(_Counted):
    """It ignores seeds, as a simulator in another process does. Each copy holds a port by its
    `env_index`."""

    ports_used = []

    def __init__(self, env_index=0):
        self.ports_used.append(env_index)
        self.dice = np.random.Generator(np.random.PCG64())

    def show(self):
        return _floats(0)

    def play(self, action):
        return self.dice.normal(), True, False


class Uneven(_Counted):
    """19 switches and one choice of 5,000. It should cost about what Discrete(5038) does."""

    action_space = spaces.MultiDiscrete([2] * 19 + [5000])

    def show(self):
        return _floats(self.t / 20)

    def play(self, action):
        return action[0], self.t >= 20, False


class CostlyDays(_Counted):
    """Each of 30 steps costs 1. Action 1 breaks the simulator, which then shows and pays NaN, and
    with `then` also ends the episode or raises. Breaking it must gain nothing."""

    def __init__(self, then="goes on"):
        self.then = then

    def begin(self):
        self.broken = False

    def show(self):
        return _floats(np.nan if self.broken else self.t / 30)

    def play(self, action):
        if self.broken and self.then == "raises":
            raise ValueError("the solver got a NaN")
        self.broken |= bool(action and self.t > 1)
        over = self.t >= 30 and self.then != "never ends"
        return np.nan if self.broken else -1, over or (self.broken and self.then == "ends"), False


class Shuffled(_Counted):
    """A Dict whose keys come in the given order. It pays 1 for the action that `a` shows."""

    def __init__(self, order="ab"):
        parts = {"a": spaces.Discrete(2), "b": spaces.Box(0, 1, (3,))}
        self.observation_space = spaces.Dict([(key, parts[key]) for key in order])

    def show(self):
        self.a = int(self.np_random.integers(2))
        return {"b": _floats(0.5, 0.5, 0.5), "a": self.a}

    def play(self, action):
        return action == self.a, self.t >= 10, False


class Backwards(Shuffled):
    def __init__(self):
        super().__init__("ba")
