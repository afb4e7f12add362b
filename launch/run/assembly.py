"""Putting the learner and its server together."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ...actors.probing.probe import EnvFacts
from ...config.resolved import Settings
from ...learner.checkpoints import resumed_progress
from ...learner.device.graph import capture_cuda_graph
from ...learner.learner import Learner
from ...learner.progress import Progress
from ...learner.server.server import Server
from ...learner.start import starting_models
from ...learner.trainer import Trainer
from ...policy.checkpoint import Checkpoint, of_policy
from ...policy.weights import weights_layout
from ..monitoring.balancer import first_threads
from .memory import settings_and_device


@dataclass(frozen=True)
class Parts:
    learner: Learner
    server: Server
    why_no_gpu: str | None


@contextlib.contextmanager
def assemble(
    sized: Callable[[bool], Settings],
    facts: EnvFacts,
    source: Checkpoint | None,
    resumed: bool,
    cpu_share: float,
    started: float,
) -> Iterator[Parts]:
    """`sized(on_gpu)` gives the settings. Afterwards, torch's own are the caller's again."""
    spaces = facts.spaces
    for part in "observation", "action":
        # Equal spaces may still be read in other ways, and the policy must keep its own.
        if source and (theirs := getattr(source.spaces, part)) == getattr(spaces, part):
            spaces = dataclasses.replace(spaces, **{part: theirs})
    with settings_and_device(sized, spaces) as (settings, choice), contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        models = starting_models(settings, spaces, source)
        torch.set_num_threads(first_threads(settings, models[0], choice.device))
        capture = None if spaces.other_policies else capture_cuda_graph
        trainers = [Trainer(settings, model, choice.device, capture) for model in models]
        progress = Progress()
        if source and resumed:
            for policy, trainer in enumerate(trainers):
                trainer.load(of_policy(source.trainer, policy))
            progress = resumed_progress(source, settings)
            progress.resumes += 1
        server = Server(
            settings,
            spaces,
            choice.device,
            progress,
            cpu_share,
            weights_layout(settings, models).size,
            divisible=not facts.fixed_size and len(settings.tasks) == 1,
        )
        yield Parts(Learner(trainers, progress, server, server, started), server, choice.why_no_gpu)
