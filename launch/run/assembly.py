"""Putting the learner and its server together."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ...actors.envs.probe import EnvFacts
from ...learner.algorithms.trainer import Trainer
from ...learner.learner import Learner
from ...learner.progress import Progress
from ...learner.server.server import Server
from ...learner.start import starting_model
from ...policy.checkpoint import Checkpoint
from ...policy.weights import WeightsLayout
from ...protocol.config.resolved import Settings
from ..monitoring.balancer import first_threads
from .memory import device_that_fits


@dataclass(frozen=True)
class Parts:
    learner: Learner
    server: Server
    why_no_gpu: str | None


@contextlib.contextmanager
def assemble(
    settings: Settings,
    facts: EnvFacts,
    source: Checkpoint | None,
    resumed: bool,
    cpu_share: float,
    started: float,
) -> Iterator[Parts]:
    """Afterwards, torch's global settings are the caller's again."""
    spaces = facts.spaces
    if source and source.spaces.observation == spaces.observation:
        spaces = dataclasses.replace(spaces, observation=source.spaces.observation)  # with its axes
    with device_that_fits(settings, spaces) as choice, contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        model = starting_model(settings, spaces, source)
        torch.set_num_threads(first_threads(settings, model, choice.device))
        trainer, progress = Trainer(settings, model, choice.device), Progress()
        if source and resumed:
            trainer.load(source.trainer)
            progress = Progress.stored(source.progress)
            progress.resumes += 1
        weights = WeightsLayout(model, narrow=settings.precision == "auto")
        server = Server(
            settings,
            spaces,
            choice.device,
            progress,
            cpu_share,
            weights.size,
            divisible=not facts.fixed_size,
        )
        yield Parts(Learner(trainer, progress, server, server, started), server, choice.why_no_gpu)
