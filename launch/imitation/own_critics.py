"""Fitting the critic of an algorithm that keeps its values in a way of its own, such as SAC."""

import dataclasses

import torch
from torch import Tensor

from ...config.fields import PARTS
from ...config.resolved import Settings
from ...learner.data.batch import Delivery, Stager
from ...learner.trainer import Trainer
from ...policy.model import Model
from ...protocol.wire.unroll import UnrollData, UnrollLayout

MOST_ROUNDS = 4
_MOST_SAMPLES_PER_STEP, _MOST_REPLAY_STEPS = 64.0, 10_000
_OF_THE_POLICY = "encoder.", "memory.", "policy_head.", "distribution."


def has_own_critic(settings: Settings) -> bool:
    return settings.algo in PARTS["algo"] and settings.algo not in ("ppo", "a2c")


class OwnCritic:
    """Runs the algorithm itself, with no gradient for the policy's weights."""

    def __init__(self, settings: Settings, model: Model, layout: UnrollLayout, rows: int) -> None:
        cheaper = dataclasses.replace(
            settings,
            schedule="constant",
            replay=0,
            samples_per_step=min(settings.samples_per_step, _MOST_SAMPLES_PER_STEP),
            replay_steps=min(settings.replay_steps, _MOST_REPLAY_STEPS),
        )
        self._trainer = Trainer(cheaper, model, torch.device("cpu"), capture=None)
        self._stager, self._updates = Stager(layout, rows, torch.device("cpu")), 0
        for name, weight in model.named_parameters():
            if name.startswith(_OF_THE_POLICY) and weight.requires_grad:
                weight.register_hook(torch.zeros_like)

    def learn(self, data: UnrollData) -> None:
        if len(data):
            self._trainer.update(self._stager.stage([Delivery(data, 0)], 0), self._updates, 0.0)
            self._trainer.require_sound()
            self._updates += 1

    @property
    def state(self) -> dict[str, Tensor]:
        """What the run's trainer takes over. Its optimiser starts afresh."""
        return self._trainer.algorithm.state_dict(prefix="algorithm/")
