"""Putting the learner and its server together."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ...actors.envs.group import with_policies
from ...actors.probing.probe import EnvFacts
from ...config.resolved import Settings
from ...learner.checkpoints import resumed_progress
from ...learner.learner import Learner
from ...learner.progress import Progress
from ...learner.server.placement import MOST_ACTORS
from ...learner.server.server import Server
from ...learner.start import starting_models
from ...learner.trainer import Trainer
from ...policy.checkpoint import Checkpoint, of_policy
from ...policy.weights import weights_layout
from ...protocol.spaces.critic import with_critic_keys
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError
from ..monitoring.threads import first_threads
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
    spaces = _read_as(facts.spaces, source.spaces) if source else facts.spaces
    with settings_and_device(sized, spaces) as (settings, choice), contextlib.ExitStack() as undo:
        if resumed and with_critic_keys(spaces, settings.critic_only) != spaces:
            raise ConfigError(
                "critic_only is not what the run was trained with. To change what its policy "
                "sees, start a new run with --init-from."
            )
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        models = starting_models(settings, spaces, source)
        torch.set_num_threads(first_threads(settings, models[0], choice.device))
        trainers = [Trainer(settings, model, choice.device) for model in models]
        progress = Progress()
        if source and not resumed:
            progress = Progress.stored(source.progress).inherited(source.settings, settings)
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
            most_on_a_host=1 if settings.dials_in else MOST_ACTORS,
            one_by_default=facts.one_actor_a_host or settings.actors == settings.envs == 1,
        )
        yield Parts(Learner(trainers, progress, server, server, started), server, choice.why_no_gpu)


def _read_as(spaces: Spaces, saved: Spaces) -> Spaces:
    """Equal leaves may still be read in other ways, and a saved policy must keep its own."""
    if len(spaces.policies) != len(saved.policies):
        return spaces
    return with_policies(
        [
            dataclasses.replace(
                ours,
                observation=_with_equal_leaves(ours.observation, theirs.observation),
                action=_with_equal_leaves(ours.action, theirs.action),
            )
            for ours, theirs in zip(spaces.policies, saved.policies, strict=True)
        ]
    )


def _with_equal_leaves(space: Space, saved: Space) -> Space:
    known = dict(zip(saved.paths(""), saved.leaves, strict=True))
    pairs = (
        (known.get(path, saved), leaf)
        for path, leaf in zip(space.paths(""), space.leaves, strict=True)
    )
    return space.with_leaves(
        old if old == leaf and not leaf.feature else leaf for old, leaf in pairs
    )
