"""A simulator in torch, and environments that refuse to be built twice."""

import os

import gymnasium as gym
import torch
from awkward_envs import Plain


class Tensors(gym.vector.VectorEnv):
    """It takes and gives only tensors. Each of ten steps pays 1, less the miss. Best 10."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space = single_action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs=16, device="cpu"):
        self.num_envs, self.device = num_envs, device

    def reset(self, *, seed=None, options=None):
        self.t, self.generator = 0, torch.Generator(self.device).manual_seed(seed or 0)
        return self._aims(), {}

    def step(self, actions):
        assert actions.device == self.aims.device
        miss, self.t = (actions - self.aims).abs()[:, 0], self.t + 1
        cut = torch.full_like(miss, self.t % 10 == 0).bool()
        info = {"log": {"miss": miss}, "final_obs": self._aims(), "name": object()}
        return self._aims(), 1 - miss, torch.zeros_like(cut), cut, info

    def _aims(self):
        self.aims = torch.rand(self.num_envs, 1, generator=self.generator, device=self.device) - 0.5
        return self.aims


class _Once:
    def claim(self):
        with open("built", "x") as file:
            file.write(repr(os.environ["CUDA_VISIBLE_DEVICES"]))

    def close(self):
        with open("built", "a") as file:
            file.write(" closed")
        self.closed = True  # Gymnasium 1.2 otherwise closes a vector environment again.


class Once(_Once, Plain):
    def __init__(self):
        self.claim()


class OnceInTensors(_Once, Tensors):
    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.claim()
