"""The settings with which a stored run goes on. Its folder may be damaged, or a stranger's."""

import contextlib
import dataclasses
import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.fields import ARGUMENTS, SETTINGS, Fields, given
from ...config.files import parse_settings, read_settings
from ...config.references import same_but_for_secrets
from ...config.resolved import Settings
from ...config.storing import sendable, storable
from ...config.upgrade import added_settings, upgraded_settings
from ...learner.logs import METRICS, metric_lines
from ...system.errors import ConfigError, shell_word
from ...system.files import decode_text
from .. import folder
from .idle import MAY_BE_IDLE

if TYPE_CHECKING:
    from ...policy.checkpoint import Checkpoint

_OPTIONAL = ("run_dir", *added_settings({}), *MAY_BE_IDLE)
_SAVE_MARGIN_SECONDS = 5.0
log = logging.getLogger("pronk")


def stored_config(run: Path, saved: Settings | None) -> dict[str, Any]:
    """What config.toml says if it is whole. The checkpoint's settings make up for what is lost."""
    path = run / folder.CONFIG
    if saved is None:
        table = read_settings(path, with_secrets=True)
        if missing := _missing(table):
            raise ConfigError(
                f"{path} lacks {missing[0]}, and there is no checkpoint to take it from. "
                "Start the run again with pronk train."
            )
        return upgraded_settings(table)
    text = ""
    with contextlib.suppress(OSError):
        text = decode_text(path.read_bytes(), "replace").rstrip("\0")  # A crash can leave zeros.
    table: dict[str, Any] = {}
    if not _is_a_beginning(text, folder.config_text(saved)):
        with contextlib.suppress(ConfigError):
            if not _missing(table := parse_settings(text.encode(), path, warn=True)):
                return upgraded_settings(table) | _critic_as_saved(table, saved)
        whole_lines = text.rpartition("\n")[0]
        if not _missing(table := parse_settings(whole_lines.encode(), path)):
            # No setting is missing, so the last line is a user's mistake, and is reported.
            return read_settings(path, with_secrets=True)
    log.warning("%s is incomplete, so what it lacks is taken from the checkpoint.", path)
    return given(saved) | table | _critic_as_saved(table, saved)


def _critic_as_saved(table: dict[str, Any], saved: Settings) -> dict[str, Any]:
    """The checkpoint says what `auto` meant when the run began."""
    return {"critic": saved.critic} if table.get("critic", "auto") == "auto" else {}


def _missing(table: dict[str, Any]) -> list[str]:
    return [name for name in SETTINGS if name not in table and name not in _OPTIONAL]


def _is_a_beginning(text: str, whole: str) -> bool:
    """Whether the file was only cut short. Lines that may rightly differ are left out."""
    found, expected = (
        "".join(line for line in x.splitlines(True) if not line.startswith(("listen", *_OPTIONAL)))
        for x in (text, whole)
    )
    return expected.startswith(found) and found != expected


def require_no_loss(run: Path) -> None:
    """Refuse to start a run again from nothing if it once had checkpoints."""
    if witness := _witness_of_checkpoints(run):
        raise ConfigError(
            f"{run} has no checkpoint, but {witness} shows that it had some. Restore them to "
            f"{run / 'checkpoints'}, or start a new run with pronk train --config "
            f"{shell_word(run / folder.CONFIG)}."
        )


def _witness_of_checkpoints(run: Path) -> str | None:
    if (run / folder.SUMMARY).exists() and folder.read_summary(run).get("steps") != 0:
        return folder.SUMMARY
    if aside := next(run.glob("checkpoints/*.damaged"), None):
        return aside.name
    config, first_seconds = read_settings(run / folder.CONFIG), None
    for steps, line in metric_lines(run):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            figures = json.loads(line)
            first_seconds = figures["seconds"] if first_seconds is None else first_seconds
            due = first_seconds + config["checkpoint_seconds"] + _SAVE_MARGIN_SECONDS
            # A run also saves before it writes its last line.
            ended = steps >= (config["steps"] or math.inf)
            ended |= figures["seconds"] >= (config["seconds"] or math.inf)
            if steps and (ended or figures["seconds"] > due or figures["learner_time"]["save"]):
                return METRICS
    return None


def with_supplied_secrets(saved: "Checkpoint", config: Fields) -> "Checkpoint":
    """The checkpoint with its secrets given as they are now, which is no change of environment."""
    now = {name: getattr(config, name) for name in ARGUMENTS}
    same = {k: x for k, x in now.items() if same_but_for_secrets(k, getattr(saved.settings, k), x)}
    return dataclasses.replace(saved, settings=dataclasses.replace(saved.settings, **same))


def supply_secrets_to_best(run: Path, config: Fields) -> None:
    """Do the same for the stored best policy, which would otherwise be set aside."""
    from ...policy.checkpoint import BEST, Checkpoint

    path = run / "checkpoints" / BEST
    if any(getattr(config, name) for name in ARGUMENTS):
        with contextlib.suppress(ConfigError):  # The learner deals with one that is damaged.
            new = with_supplied_secrets(old := Checkpoint.load(path), config)
            # An earlier release's file also differs, by holding the secret itself.
            if repr(storable(given(new.settings))) != repr(sendable(given(old.settings))):
                new.save(path)
