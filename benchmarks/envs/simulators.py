"""The cart of examples/simulator.c as Python classes, and two packages that work in tensors."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class Cart(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.target, self.t = 0.0, 0.0, self.np_random.uniform(-1, 1), 0
        return np.float32([0, 0, self.target]), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.05 * (action - 1)
        self.place, self.t = self.place + self.speed, self.t + 1
        seen = np.float32([self.place, self.speed, self.target])
        return seen, 1 - abs(self.place - self.target), False, self.t == 20, {}


class Carts(VectorEnv):
    """In NumPy or in torch. With `push`, the action is a number from -1 to 1. Best about 16.7."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Cart.observation_space, Cart.action_space

    def __init__(self, num_envs, library="numpy", push=False):
        self.num_envs, self.xp, self.push = num_envs, __import__(library), push
        self.single_action_space = spaces.Box(-1, 1, (1,)) if push else Cart.action_space

    def reset(self, *, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        return self._fresh(), {}

    def step(self, actions):
        place, speed, target = self.state.T
        speed = 0.8 * speed + 0.05 * (actions[:, 0] if self.push else actions - 1)
        final = self.state = self.xp.stack([place + speed, speed, target], 1)
        self.t += 1
        cut = self.xp.full((self.num_envs,), over := self.t % 20 == 0)
        seen, info = (self._fresh(), {"final_obs": final}) if over else (final, {})
        return seen, 1 - abs(place + speed - target), cut & False, cut, info

    def _fresh(self):
        targets = self.rng.uniform(-1, 1, (self.num_envs, 1))
        self.state = self.xp.asarray(np.float32(targets * [0, 0, 1]))
        return self.state


class VmasNavigation(VectorEnv):
    """One agent of VMAS drives to its goal, in torch. It needs `pip install vmas`."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs, device="cpu"):
        import vmas

        self.env = vmas.make_env("navigation", num_envs, device, n_agents=1, collisions=False)
        self.num_envs, self.t = num_envs, 0
        # Its own spaces are those of the old gym package.
        self.single_observation_space = spaces.Box(
            -np.inf, np.inf, self.env.observation_space[0].shape
        )
        self.single_action_space = spaces.Box(-1, 1, self.env.action_space[0].shape)

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)[0], {}

    def step(self, actions):
        (seen,), (rewards,), done, _ = self.env.step([actions])
        self.t += 1
        if self.t % 50:
            return seen, rewards, done & False, done & False, {}
        return self.reset()[0], rewards, done & False, done | True, {"final_obs": seen}


class GymnaxCartPole(VectorEnv):
    """CartPole in JAX, which resets by itself. It needs `pip install gymnax`."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs):
        import gymnax
        import jax

        env, _ = gymnax.make("CartPole-v1")

        def step(key, state, actions):
            key, *keys = jax.random.split(key, 1 + num_envs)
            return key, *jax.vmap(env.step)(jax.numpy.stack(keys), state, actions)

        self.num_envs, self.random = num_envs, jax.random
        self._reset, self._step = jax.vmap(env.reset), jax.jit(step)

    def reset(self, *, seed=None, options=None):
        self.key = self.random.key(seed or 0)
        seen, self.state = self._reset(self.random.split(self.key, self.num_envs))
        return seen, {}

    def step(self, actions):
        self.key, seen, self.state, rewards, *endings, _ = self._step(self.key, self.state, actions)
        return seen, rewards, endings[0], endings[-1] & ~endings[0], {}
