"""PPO with a bonus for observations that it has seldom seen (random network distillation).

In this folder:  pronk train MountainCar-v0 --algo own_algorithm:Curious --steps 200k
"""

import torch
from pronk.learner import PPO
from torch import nn


def small_network(inputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 16))


class Curious(PPO):
    """One network learns to copy another, whose weights stay random.

    Where it has seen few observations it copies badly, and that error is the bonus.
    """

    bonus_weight = 0.1

    def __init__(self, model, settings):
        super().__init__(model, settings)
        inputs = model.input_size
        self.original = small_network(inputs).requires_grad_(False)
        self.copy = small_network(inputs)  # pronk optimises, saves and restores its parameters,
        self.register_buffer("batches", torch.zeros(()))  # and saves and restores buffers too.
        self.register_buffer("usual_error", torch.zeros(()))

    def errors(self, observations):
        """One for each observation, in a flat row."""
        x = self.model.inputs_from(observations)
        return (self.copy(x) - self.original(x)).square().mean(-1)

    def update(self, unrolls):
        with torch.no_grad():
            errors = self.errors(unrolls.next_observations).view_as(unrolls.rewards)
            self.batches += 1
            self.usual_error.lerp_(errors.mean(), self.batches.reciprocal())
            bonus = self.bonus_weight * errors / (self.usual_error + 1e-8)
        self.report(bonus=bonus.mean())
        super().update(unrolls.with_rewards(unrolls.rewards + bonus))

    def loss(self, minibatch, targets):
        loss, statistics = super().loss(minibatch, targets)
        copy_loss = self.errors(minibatch.observations).mean()
        return loss + copy_loss, statistics | {"copy_loss": copy_loss}
