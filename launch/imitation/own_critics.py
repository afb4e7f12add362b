"""Fitting the critic of a textbook algorithm, which keeps its values in units of its own."""

import dataclasses

import torch

from ...config.resolved import Settings
from ...learner.data.batch import Delivery, Stager
from ...learner.trainer import Trainer
from ...policy.model import Model
from ...protocol.wire.unroll import UnrollData, UnrollLayout

_OF_THE_POLICY = "encoder.", "memory.", "policy_head.", "distribution."


class OwnCritic:
    """Runs the algorithm itself, with no gradient for the policy's weights."""

    def __init__(self, settings: Settings, model: Model, layout: UnrollLayout, rows: int) -> None:
        own = dataclasses.replace(settings, schedule="constant", replay=0)
        self._trainer = Trainer(own, model, torch.device("cpu"), capture=None)
        self._stager, self._updates = Stager(layout, rows, torch.device("cpu")), 0
        for name, weight in model.named_parameters():
            if name.startswith(_OF_THE_POLICY) and weight.requires_grad:
                weight.register_hook(torch.zeros_like)

    def learn(self, data: UnrollData) -> None:
        if len(data):
            self._trainer.update(self._stager.stage([Delivery(data, 0)], 0), self._updates)
            self._trainer.require_sound()
            self._updates += 1
