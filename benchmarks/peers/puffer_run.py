"""PufferLib's trainer on CartPoles. It is compiled for the wide workload, where that pays."""

import pufferlib
import torch
from cartpoles import ENVS, GAME, MINIBATCH, UNROLL, print_speed
from pufferlib.pufferl import PuffeRL
from torch import nn

COMPILED, NEVER = ENVS >= 1024, 10**15


class Adapted(pufferlib.PufferEnv):
    single_observation_space = GAME.single_observation_space
    single_action_space = GAME.single_action_space
    num_agents = ENVS

    def reset(self, seed=None):
        return GAME.reset(seed=seed)[0], []

    def step(self, actions):
        self.observations, self.rewards, self.terminals, self.truncations, _ = GAME.step(actions)
        return self.observations, self.rewards, self.terminals, self.truncations, []


class Policy(nn.ModuleList):
    def __init__(self):
        super().__init__(
            nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), last)
            for last in (nn.Linear(64, 2), nn.Linear(64, 1))
        )

    def forward(self, observations, state=None):
        return tuple(network(observations) for network in self)

    forward_eval = forward


class Quiet(PuffeRL):
    def print_dashboard(self, **_):
        pass


settings = dict(
    device="cpu", precision="float32", cpu_offload=False, use_rnn=False, seed=0,
    torch_deterministic=False, compile=COMPILED, compile_mode="default", compile_fullgraph=True,
    batch_size=ENVS * UNROLL, bptt_horizon=UNROLL, update_epochs=1, minibatch_size=MINIBATCH,
    max_minibatch_size=MINIBATCH, total_timesteps=NEVER, checkpoint_interval=NEVER,
    optimizer="adam", learning_rate=1e-3, anneal_lr=False, adam_beta1=0.9, adam_beta2=0.999,
    adam_eps=1e-8, gamma=0.99, gae_lambda=0.95, clip_coef=0.2, vf_clip_coef=100.0, vf_coef=0.5,
    ent_coef=0.01, max_grad_norm=1.0, vtrace_rho_clip=1.0, vtrace_c_clip=1.0, prio_alpha=0.0,
    prio_beta0=1.0,
)  # fmt: skip
trainer = Quiet(settings, Adapted(), Policy())
trainer.utilization.stop()  # The dashboard's thread would keep the process alive.
if COMPILED:  # Its own option compiles the network only for learning.
    trainer.policy.forward_eval = torch.compile(trainer.uncompiled_policy.forward_eval)
    pufferlib.pytorch.sample_logits = torch.compile(pufferlib.pytorch.sample_logits)
print_speed(lambda: (trainer.evaluate(), trainer.train()))
