"""Opening a stored run in order to play it."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...actors.envs.make import check_stored
from ...config.fields import given
from ...config.files import read_settings
from ...config.references import overridden, same_but_for_secrets, unconfirmed_references
from ...config.seal import Seal
from ...policy.checkpoint import Checkpoint
from ...policy.restoring import open_policy
from ...system.errors import ConfigError
from ...system.imports import require_findable
from ...system.trust import Trust
from ..folder import CONFIG
from .evaluate import in_environment

_OF_THE_ENVIRONMENT = ("env", "env_kwargs", "wrappers", "frame_stack", "log_info")
log = logging.getLogger("pronk")


def open_to_play(
    run: str | Path,
    *,
    best: bool,
    allow: Iterable[str],
    env: str | None,
    env_kwargs: dict[str, Any],
    log_info: tuple[str, ...],
    wrappers: tuple[str, ...] | None = None,
    max_entities: int | None = None,
) -> Checkpoint:
    """Open a stored policy. The last five arguments change the settings stored with it."""
    checkpoint = open_policy(run, best=best, allow=allow)
    stored = checkpoint.settings
    with contextlib.suppress(ConfigError):  # The checkpoint holds all that is needed.
        edited = read_settings(Path(run, CONFIG))
        if names := [
            x
            for x in _OF_THE_ENVIRONMENT
            if x in edited and not same_but_for_secrets(x, getattr(stored, x), edited[x])
        ]:
            log.warning(
                "%s has another %s than the policy was trained with, and evaluation ignores it. "
                "Use --env, --env-kwargs, --wrappers or --log-info to change the environment.",
                Path(run, CONFIG),
                names[0],
            )
    trust, arguments = (
        Trust.of(run, allow),
        {"env_kwargs": stored.env_kwargs, "wrappers": stored.wrappers},
    )
    changes = {"env_kwargs": env_kwargs} | ({} if wrappers is None else {"wrappers": wrappers})
    lines = unconfirmed_references(arguments, changes)
    if lines and not Seal(trust.folder).covers_references(given(stored)):
        raise ConfigError(
            "The stored run would give your variables to its environment, and nothing shows that "
            "you chose that on this account. Say what you want of each:\n  " + "\n  ".join(lines)
        )
    log_info = tuple(dict.fromkeys(stored.log_info + log_info))
    checkpoint = in_environment(
        checkpoint, env, log_info=log_info, **overridden(arguments, changes)
    )
    if max_entities is not None:
        checkpoint = in_environment(checkpoint, max_entities=max_entities)
        checkpoint = dataclasses.replace(checkpoint, spaces=checkpoint.spaces.holding(max_entities))
    environment = checkpoint.settings.evaluation_environment
    require_findable([*environment.tasks, *environment.wrapper_names], "evaluation")
    check_stored(environment, trust)
    return checkpoint
