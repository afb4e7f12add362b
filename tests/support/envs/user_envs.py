"""Small environments as people write them, each with a habit that can trip a trainer.

Name one as ``user_envs:ClassName``. Unless a docstring says otherwise, the best return is 10 and
a random policy's is 3.3.
"""

import argparse
import fcntl
import random
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from awkward_envs import Info, Plain
from gymnasium import spaces


class TypedArguments(Plain):
    """Needs its arguments as they were given: size=(1, 3), prices={0: 1.0}, function="sphere"."""

    def __init__(self, size: Any, prices: Any, function: str) -> None:
        self.observation_space = spaces.Box(0, 1, (1,) + size)  # noqa: RUF005 (a list must fail)
        self.price = prices[0]

    def _observe(self) -> Any:
        return super()._observe().reshape(self.observation_space.shape)

    def _reward(self, action: Any) -> Any:
        return self.price * super()._reward(action)


class OnePerProcess(Plain):
    """Like an emulator core, it can be loaded only once in a process."""

    loaded = False

    def __init__(self) -> None:
        if OnePerProcess.loaded:
            raise RuntimeError("the core is already loaded")
        OnePerProcess.loaded = True

    def close(self) -> None:
        OnePerProcess.loaded = False


class NeverUnloaded(OnePerProcess):
    def __init__(self, split: str = "train") -> None:
        super().__init__()

    def close(self) -> None:
        pass


class OwnPort(Plain):
    """Each live copy on a host needs a number of its own. A file lock stands for its port."""

    def __init__(self, env_index: int = 0) -> None:
        self.lock = (Path(tempfile.gettempdir()) / f"own-port-{env_index}").open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self) -> None:
        self.lock.close()


class ParsesArguments(Plain):
    """Its constructor reads its defaults from the process's command line."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("--gravity", type=float, default=9.8)
        self.options = parser.parse_args()


class GlobalRandom(Plain):
    """Draws from the global generators, as many simulators do."""

    def _draw(self) -> None:
        self.target = (np.random.randint(3) + random.randrange(3)) % 3


class MaskInObservation(Plain):
    """The mask is a key of the observation, as in PettingZoo's games. An illegal move raises."""

    observation_space = spaces.Dict(
        observation=spaces.Box(0, 1, (3,)), action_mask=spaces.Box(0, 1, (30,), np.int8)
    )
    action_space = spaces.Discrete(30)

    def _draw(self) -> None:
        super()._draw()
        self.legal = np.zeros(30, np.int8)
        self.legal[[self.target, *self.np_random.choice(np.arange(3, 30), 2, replace=False)]] = 1

    def _observe(self) -> Any:
        return {"observation": super()._observe(), "action_mask": self.legal}

    def _reward(self, action: Any) -> Any:
        if not self.legal[action]:
            raise ValueError(f"move {action} is not allowed")
        return super()._reward(action)


class ManyPlanes(Plain):
    """An 8x8 board of 21 planes, channels last. Its height and width are the first two axes."""

    observation_space = spaces.Box(0, 1, (8, 8, 21))

    def _observe(self) -> Any:
        board = np.zeros((8, 8, 21), np.float32)
        board[*self.np_random.integers(8, size=2), self.target] = 1
        return board


class ShapeChanges(Plain):
    """From its sixth step it returns one number where it declares three."""

    def _observe(self) -> Any:
        return super()._observe()[: 3 if self.t < 6 else 1]


class SensorSpike(gym.ObservationWrapper[Any, Any, Any]):
    """CartPole, where each copy's 200th observation is a finite glitch. Best 500, random 22."""

    def __init__(self, size: float = 1e6) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.size, self.seen = size, 0

    def observation(self, observation: Any) -> Any:
        self.seen += 1
        return np.full_like(observation, self.size) if self.seen == 200 else observation


class Doubles(Plain):
    observation_space = spaces.Box(0, 1, (3,), np.float64)


class Timestamp(Plain):
    """One element is the time in nanoseconds, and `info` holds a very large finite number."""

    observation_space = spaces.Box(0, np.inf, (4,), np.float64)

    def _observe(self) -> Any:
        return np.append(super()._observe(), 1.7e18 + 6e10 * self.t)

    def _info(self) -> Info:
        return {"best_cost": 1e200}


class Splits(Plain):
    """The test split pays double. Only an episode's last `info` tells how it went."""

    def __init__(self, split="train"):
        self.pay = {"train": 1.0, "test": 2.0}[split]

    def reset(self, *, seed=None, options=None):
        self.profit = 0.0
        return super().reset(seed=seed)

    def _reward(self, action):
        reward = self.pay * super()._reward(action)
        self.profit += reward
        return reward

    def _info(self):
        return {"profit": self.profit, "is_success": self.profit >= 9 * self.pay}


class Levels(Plain):
    """Each step pays the level that was set when the episode began."""

    level = 1

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        self.pay = self.level
        return super().reset(seed=seed)

    def _reward(self, action):
        return float(self.pay)


class SmallRewards(Plain):
    """With LargeRewards, two tasks that show different targets, so both must be learned."""

    observation_space = spaces.Box(0, 1, (6,))
    scale, offset = 1e-3, 0

    def _observe(self):
        return np.eye(6, dtype=np.float32)[self.offset + self.target]

    def _reward(self, action):
        return self.scale * (action == (self.target + self.offset // 3) % 3)


class LargeRewards(SmallRewards):
    scale, offset = 1e3, 3
