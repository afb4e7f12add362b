"""Opening a stored run in order to play it."""

import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...actors.envs.make import check_stored
from ...policy.checkpoint import Checkpoint
from ...policy.saved import open_policy
from ...protocol.config.files import read_settings
from ...protocol.errors import ConfigError
from ...protocol.system.imports import require_findable
from ...protocol.system.trust import Trust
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
) -> Checkpoint:
    """The last three are the user's, and add to what is stored."""
    checkpoint = open_policy(run, best=best, allow=allow)
    stored = checkpoint.settings
    with contextlib.suppress(ConfigError):  # The checkpoint holds all that is needed.
        edited = read_settings(Path(run, CONFIG))
        if names := [
            x
            for x in _OF_THE_ENVIRONMENT
            if x in edited
            and str(edited[x]) != str(getattr(stored, x))
            and edited[x] != getattr(stored, x)
        ]:
            log.warning(
                "%s has another %s than the policy was trained with, and evaluation ignores it. "
                "Use --env, --env-kwargs or --log-info to change the environment.",
                Path(run, CONFIG), names[0],
            )  # fmt: skip
    checkpoint = in_environment(
        checkpoint, env, env_kwargs=stored.env_kwargs | env_kwargs,
        log_info=tuple(dict.fromkeys(stored.log_info + log_info)),
    )  # fmt: skip
    environment = checkpoint.settings.environment
    require_findable([*environment.tasks, *environment.wrapper_names], "evaluation")
    check_stored(environment, Trust.of(run, allow))
    return checkpoint
