"""Models from a checkpoint, and the part of it that plays."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path

import torch

from ..protocol.spaces.spaces import Spaces
from ..protocol.spaces.structure import with_sizes_of
from ..system.errors import ConfigError
from ..system.trust import Trust
from .checkpoint import Checkpoint, load_checkpoint
from .model import Model
from .size import model_size

log = logging.getLogger("pronk")


def restore_model(checkpoint: Checkpoint) -> Model:
    settings, stored = checkpoint.settings, sum(x.numel() for x in checkpoint.model.values())
    size = model_size(settings, checkpoint.spaces)
    if not settings.own_parts and size.parameters > stored:
        raise ConfigError(
            "The checkpoint is damaged (it holds fewer weights than its settings need)."
        )
    with torch.random.fork_rng(devices=[]):  # Loading should not disturb the caller's seed.
        model = Model(settings, checkpoint.spaces)
    load_weights(model, checkpoint)
    return model.requires_grad_(False)


def restore_models(checkpoint: Checkpoint) -> list[Model]:
    """One for each policy, to act with."""
    count = len(checkpoint.spaces.policies)
    return [restore_model(checkpoint.policy(index)) for index in range(count)]


def resized(checkpoint: Checkpoint, found: Spaces) -> Checkpoint:
    """A policy that chooses among things, for as many as were `found`, if its weights suit that."""
    spaces = with_sizes_of(checkpoint.spaces, found)
    with contextlib.suppress(ConfigError), torch.device("meta"):
        shapes = [
            x.shape for _, x in sorted(Model(checkpoint.settings, spaces).state_dict().items())
        ]
        if shapes == [x.shape for _, x in sorted(checkpoint.model.items())]:
            return dataclasses.replace(checkpoint, spaces=spaces)
    return checkpoint


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    try:
        model.load_state_dict(checkpoint.model)
    except RuntimeError as error:
        raise ConfigError(
            f"The saved policy has another network: {str(error).splitlines()[1].strip()[:200]} "
            "Use the network, hidden, memory, critic and distribution that it was trained with."
        ) from None


def open_policy(run: str | Path, *, best: bool, allow: Iterable[str]) -> Checkpoint:
    """A stored policy whose network may be built."""
    checkpoint = load_checkpoint(run, best=best)
    Trust.of(run, allow).check_parts(checkpoint.settings.policy_parts.values())
    return checkpoint


def single_policy(checkpoint: Checkpoint, agent: str | None, task: str | None) -> Checkpoint:
    """The policy of the agent or role named, with the value output of the task named."""
    tasks, agents = checkpoint.settings.tasks, checkpoint.spaces.agents
    if task is not None and task not in tasks:
        raise ConfigError(f"The run has no task {task!r}. Name one of {', '.join(tasks)}.")
    if agent is not None and not agents:
        raise ConfigError(f"The run has a single agent, and none named {agent!r}. Leave that out.")
    named = [x for x in agents if x.name == str(agent)]
    named = named or [x for x in agents if agent is None or x.role == agent]
    policies = {x.policy for x in named} if agents else {0}
    if len(policies) != 1:
        problem = "several policies" if policies else f"no agent {agent!r}"
        choices = ", ".join({x.policy: x.name for x in reversed(agents)}.values())
        raise ConfigError(
            f"The run has {problem}. Name an agent or a role, such as {choices} "
            "(--agent, or in Python agent=)."
        )
    single = checkpoint.policy(policies.pop()).task(tasks.index(task) if task else 0)
    if single.spaces.identity and len(named) > 1:
        log.warning(
            "This policy was told which agent it plays, and will now play as their average. "
            "For each agent's own behaviour, name it, such as %s (--agent, or in Python agent=).",
            named[0].name,
        )
    return dataclasses.replace(single, playing=tuple(map(agents.index, named)))
