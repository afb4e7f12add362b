"""rsl_rl's PPO, with its usual settings, on 4,096 carts in torch.

rsl_carts.py SEED RETURN. It ends once the episodes of one round average RETURN.
"""

import sys

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from simulators import Carts
from tensordict import TensorDict

SEED, AIM, ENVS = int(sys.argv[1]), float(sys.argv[2]), 4096


class Adapted(VecEnv):
    num_envs, num_actions, max_episode_length, device, cfg = ENVS, 1, 20, "cpu", {}

    def __init__(self):
        self.carts, self.total, self.latest = Carts(ENVS, "torch", push=True), 0.0, 0.0
        self.seen = self.carts.reset(seed=SEED)[0]

    def get_observations(self):
        return TensorDict({"state": self.seen}, batch_size=[ENVS])

    def step(self, actions):
        self.seen, rewards, _, cut, _ = self.carts.step(actions.clamp(-1, 1))
        self.total += rewards.mean().item()
        if cut[0]:
            self.latest, self.total = self.total, 0.0
        return self.get_observations(), rewards, cut, {"time_outs": cut}


torch.manual_seed(SEED)
network = {"class_name": "MLPModel", "hidden_dims": [128, 128], "activation": "elu"}
settings = {
    "num_steps_per_env": 24,
    "obs_groups": {"actor": ["state"], "critic": ["state"]},
    "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": network,
    "algorithm": {"class_name": "PPO"},
}
runner = OnPolicyRunner(env := Adapted(), settings, log_dir=None)
while env.latest < AIM:
    runner.learn(1)
