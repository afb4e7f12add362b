"""rsl_rl's PPO on CartPoles. It has no categorical policy, so a Gaussian's sign is the push."""

import torch
from cartpoles import ENVS, GAME, MINIBATCH, UNROLL, print_speed
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict


class Adapted(VecEnv):
    num_envs, num_actions, max_episode_length, device, cfg = ENVS, 1, 500, "cpu", {}
    seen = GAME.reset(seed=0)[0]

    def get_observations(self):
        return TensorDict({"state": torch.from_numpy(self.seen)}, batch_size=[ENVS])

    def step(self, actions):
        self.seen, rewards, fell, cut, _ = GAME.step((actions.numpy()[:, 0] > 0).astype(int))
        rewards, ended, cut = map(torch.from_numpy, (rewards, fell | cut, cut))
        return self.get_observations(), rewards, ended, {"time_outs": cut}


network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "activation": "relu"}
# A fixed rate, an unclipped value loss and no check for NaN each save it work.
algorithm = {
    "class_name": "PPO",
    "num_learning_epochs": 1,
    "num_mini_batches": ENVS * UNROLL // MINIBATCH,
    "schedule": "fixed",
    "use_clipped_value_loss": False,
}
settings = {
    "num_steps_per_env": UNROLL,
    "obs_groups": {"actor": ["state"], "critic": ["state"]},
    "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": network,
    "algorithm": algorithm,
    "check_for_nan": False,
}
runner = OnPolicyRunner(Adapted(), settings, log_dir=None)
print_speed(lambda: runner.learn(1))
