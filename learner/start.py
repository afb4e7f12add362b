"""What a run starts from: its device and its first weights."""

import contextlib
import functools

import torch

from ..policy.checkpoint import Checkpoint
from ..policy.model import Model
from ..policy.saved import load_weights
from ..protocol.config.resolved import Settings
from ..protocol.errors import ConfigError
from ..protocol.spaces.space import Spaces
from ..protocol.wire.unroll import UnrollLayout
from .algorithms.trainer import Trainer
from .data.batch import Delivery, Stager, random_unroll
from .device.choice import DeviceChoice, choose_device


def learner_device(
    settings: Settings, spaces: Spaces
) -> contextlib.AbstractContextManager[DeviceChoice]:
    return choose_device(settings, functools.partial(_try_update, settings, spaces))


def _try_update(settings: Settings, spaces: Spaces, device: torch.device) -> None:
    with torch.random.fork_rng(devices=[]):
        trainer = Trainer(settings, Model(settings, spaces), device, capture=None)
    layout, rows = UnrollLayout(settings, spaces), settings.batch_unrolls
    batch = Stager(layout, rows, device).stage([Delivery(random_unroll(layout, rows), 0)], 0)
    trainer.update(batch, 0, 0.0).tolist()


def starting_model(settings: Settings, spaces: Spaces, source: Checkpoint | None) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = Model(settings, spaces)
        if source is None:
            model.initialise()
            return model
    if difference := source.spaces.difference(spaces):
        raise ConfigError(f"{settings.env} does not fit the saved policy: {difference}.")
    load_weights(model, source)
    return model
