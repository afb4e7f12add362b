"""Environments for the benchmarks. MiniGrid needs `pip install minigrid`."""

import time

import gymnasium as gym
import numpy as np
from awkward_envs import Plain


def cartpole_without_velocities():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


def minigrid_memory():
    """The agent's 7x7 view as object types. The reward is 1 for the right choice, and else 0."""
    import minigrid  # noqa: F401

    space = gym.spaces.MultiDiscrete(np.full((7, 7), 11))
    env = gym.make("MiniGrid-MemoryS7-v0")
    env = gym.wrappers.TransformObservation(env, lambda x: x["image"][..., 0], space)
    return gym.wrappers.TransformReward(env, lambda reward: float(reward > 0))


class Computes(Plain):
    """A simulator that uses this much CPU for each step."""

    def __init__(self, step_seconds=0.0005):
        self.step_seconds = step_seconds

    def step(self, action):
        until = time.thread_time() + self.step_seconds
        while time.thread_time() < until:
            sum(range(200))
        return super().step(action)


class Wide(gym.Env):
    """A simulator that costs nothing, with an observation of any size."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size=500):
        self.observation_space = gym.spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.random(self.observation_space.shape, np.float32)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action), self.np_random.random() < 0.01, False, {}


def without_speech(env):
    """In simple_speaker_listener, the speaker always says the same."""
    step = env.step
    env.step = lambda actions: step(actions | {"speaker_0": 0})
    return env


def from_envpool(num_envs, task):
    """For version 0.1.0, which has no ids for EnvPool's tasks. Each pool gets its own seed."""
    import envpool

    seed = np.random.default_rng().integers(2**30).item()
    return envpool.make_gymnasium(task, num_envs=num_envs, num_threads=1, seed=seed)


def door_key():
    """MiniGrid's DoorKey-8x8, with the agent's view as its only observation."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-DoorKey-8x8-v0"))


def _minatar(game):
    """With its minimal set of actions. It needs `pip install MinAtar`."""
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


def minatar_breakout():
    return _minatar("breakout")


def minatar_freeway():
    return _minatar("freeway")


def minatar_space_invaders():
    return _minatar("space_invaders")


class Savings(gym.Env):
    """Each of 24 steps pays 1 at once, or puts 1.25 aside for the last step. Best 30, random 27."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.counts = np.zeros(2, np.float32)  # of steps, and of those that saved
        return self.counts / 24, {}

    def step(self, action):
        self.counts += 1, action
        over = bool(self.counts[0] == 24)
        return self.counts / 24, float(1 - action + over * 1.25 * self.counts[1]), over, False, {}


class SlowSimulator(gym.Wrapper):
    """A simulator that waits 20 ms in each step."""

    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


class Speeding(gym.Wrapper):
    """A step over 3.2 m/s, which is the limit in Safety-Gymnasium, costs 1."""

    def step(self, action):
        *results, info = super().step(action)
        return *results, info | {"speeding": float(info["x_velocity"] > 3.2)}


class Fined(gym.Wrapper):
    def __init__(self, env, fine):
        super().__init__(env)
        self.fine = fine

    def step(self, action):
        observation, reward, *endings, info = super().step(action)
        return observation, reward - self.fine * info["speeding"], *endings, info
