"""What a resumed run may do beyond its own process. Its folder may be a stranger's."""

import dataclasses
import functools
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from ...config.fields import given
from ...config.references import unconfirmed_references
from ...config.resolved import Settings
from ...config.seal import REACHING, Seal
from ...system.errors import ConfigError, printable

if TYPE_CHECKING:
    from ...learner.progress import Progress
    from ...policy.checkpoint import Checkpoint
    from .control import Callback


def check_received(
    seal: Seal,
    stored: Mapping[str, Any],
    overrides: Mapping[str, Any],
    source: "Checkpoint | None",
    replay_calls: bool | None,
) -> None:
    """Refuse, in one message, all that this user has neither sealed nor repeated."""
    lines = []
    for name in REACHING:
        value, flag = stored.get(name), f"--{name.replace('_', '-')}"
        if value and name not in overrides and not seal.covers_setting(name, value):
            typed = shlex.quote(",".join(value) if name == "hosts" else value)
            cleared = "''" if name == "hosts" else "none"
            lines.append(
                f"{name}: repeat it with {flag} {typed}, or clear it with {flag} {cleared}"
            )
    if not seal.covers_references(stored):
        lines += unconfirmed_references(stored, overrides)
    calls = _stored_calls(source) if source and replay_calls is None else []
    if calls := [call for call in calls if not seal.covers_call(stored, call)]:
        shown = ", ".join(f"{method}{arguments:.200}" for method, arguments in calls)
        lines.append(
            f"calls of the environment, {shown}: repeat them with --replay-calls, "
            "or clear them with --no-replay-calls"
        )
    if lines:
        raise ConfigError(
            "The stored run reaches beyond this process, and nothing shows that you chose that on "
            "this account. Say what you want of each:\n"
            + "\n".join(f"  {printable(line)}" for line in lines)
        )


def without_calls(source: "Checkpoint") -> "Checkpoint":
    return dataclasses.replace(source, progress=source.progress | {"calls": []})


def seal_run(seal: Seal, settings: Settings, progress: "Progress") -> None:
    seal.add(given(settings), ((call.method, call.arguments) for call in progress.calls))


def sealing_calls(
    callback: "Callback | None", seal: Seal, settings: Settings, progress: "Progress"
) -> "Callback | None":
    """The same callback, after which the calls that it has made are sealed."""
    if callback is None:
        return None

    @functools.wraps(cast(Any, callback), updated=())
    def sealing(*arguments: Any) -> Any:
        before = list(progress.calls)
        try:
            return callback(*arguments)
        finally:
            if progress.calls != before:
                seal_run(seal, settings, progress)

    return sealing


def _stored_calls(source: "Checkpoint") -> list[tuple[str, str]]:
    from ...learner.progress import Progress

    return [(call.method, call.arguments) for call in Progress.stored(source.progress).calls]
