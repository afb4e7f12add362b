"""Putting the learner and its server together."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ...learner.algorithms.trainer import Trainer
from ...learner.learner import Learner
from ...learner.progress import Progress
from ...learner.server.server import Server
from ...learner.start import learner_device, starting_model
from ...policy.checkpoint import Checkpoint
from ...protocol.config.resolved import Settings
from ...protocol.spaces.space import Spaces
from ..monitoring.balancer import first_threads


@dataclass(frozen=True)
class Parts:
    learner: Learner
    server: Server
    why_no_gpu: str | None


@contextlib.contextmanager
def assemble(
    settings: Settings,
    spaces: Spaces,
    source: Checkpoint | None,
    resumed: bool,
    cpu_share: float,
    started: float,
) -> Iterator[Parts]:
    """Afterwards, torch's global settings are the caller's again."""
    with learner_device(settings, spaces) as choice, contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        model = starting_model(settings, spaces, source)
        torch.set_num_threads(first_threads(settings, model, choice.device))
        trainer, progress = Trainer(settings, model, choice.device), Progress()
        if source and resumed:
            trainer.optimiser.load(source.trainer)
            progress = Progress(**source.progress)
            progress.resumes += 1
        server = Server(settings, spaces, choice.device, progress, cpu_share)
        yield Parts(Learner(trainer, progress, server, server, started), server, choice.why_no_gpu)
