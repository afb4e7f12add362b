"""From the names that `pronk eval` is given to policies in one and the same environment."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from ...actors.agents.scripted import RANDOM
from ...config.references import same_but_for_secrets
from ...policy.checkpoint import Checkpoint
from ...system.errors import ConfigError
from ..folder import seed_folders
from .comparing import Entrant
from .evaluate import in_environment

log = logging.getLogger("pronk")


def is_script(name: str) -> bool:
    """Whether it names a function or the random policy, and not a run."""
    return (name == RANDOM or ":" in name) and not Path(name).expanduser().exists()


def entrants_of(
    names: Sequence[str],
    open_run: Callable[[str], Checkpoint],
    without_run: Callable[[], Checkpoint],
) -> list[Entrant]:
    """All play in the first run's environment, under the first limits that any run has.

    If none is a run, `without_run` describes the environment.
    """
    runs = {
        name: {run: open_run(run) for run in [*map(str, seed_folders(name))] or [name]}
        for name in names
        if not is_script(name)
    }
    first = next((x for own in runs.values() for x in own.values()), None) or without_run()
    limited = (x.settings.limit for own in runs.values() for x in own.values())
    first = in_environment(first, limit=next(filter(None, limited), first.settings.limit))
    return [
        Entrant(name, {run: _beside(first, run, x) for run, x in runs[name].items()})
        if name in runs
        else Entrant(name, {name: first}, script=name)
        for name in names
    ]


def _beside(first: Checkpoint, name: str, policy: Checkpoint) -> Checkpoint:
    ours, theirs = first.settings, policy.settings
    if ours.tasks != theirs.tasks:
        raise ConfigError(
            f"{name} was trained on {theirs.env_name}, and the first run on {ours.env_name}. "
            "Say with --env where they are to be compared."
        )
    if not same_but_for_secrets("env_kwargs", ours.env_kwargs, theirs.env_kwargs):
        log.warning("%s was trained with other env_kwargs, and plays with the first run's.", name)
    if not same_but_for_secrets("wrappers", ours.wrappers, theirs.wrappers):
        log.warning(
            "%s keeps its own wrappers, which differ from the first run's. If they change the "
            "reward, give all the same ones with --wrappers.",
            name,
        )
    return in_environment(policy, env_kwargs=ours.env_kwargs, limit=ours.limit)
