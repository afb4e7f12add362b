"""Telling what this user chose from what came with a run folder. docs/sharing.md has the rule.

A run's seal holds keyed digests of the settings that reach beyond the process. Only the account
that has the key can make them.
"""

import contextlib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..system.files import write_atomically
from .account_key import KEY_FILE, account_key, keyed_digest
from .fields import ARGUMENTS
from .references import references
from .storing import without_secrets

SEAL = "seal.json"
REACHING = ("listen", "hosts", "cluster", "wandb", "key_file")
_MOST_DIGESTS, _MOST_BYTES = 2000, 1 << 20
log = logging.getLogger("pronk")


class _Record(msgspec.Struct):
    format: int = 1
    settings: list[str] = []
    calls: list[str] = []
    """Earlier digests are kept, for the run's earlier checkpoints."""


class Seal:
    """Each `settings` below is a table of all the run's settings, and a call is (method, text)."""

    def __init__(self, run: Path | None) -> None:
        self._path = run / SEAL if run else None
        self._record, self._key = _Record(), account_key()
        with contextlib.suppress(OSError, ValueError):
            if self._path and self._path.is_file() and self._path.stat().st_size < _MOST_BYTES:
                self._record = msgspec.json.decode(self._path.read_bytes(), type=_Record)
        self._can_make_key = True

    def covers_setting(self, name: str, value: Any) -> bool:
        return self._holds(self._record.settings, (name, value))

    def covers_references(self, settings: Mapping[str, Any]) -> bool:
        """A variable is sealed for one environment, since any other could send it elsewhere."""
        return self._holds(self._record.settings, ("references", _environment(settings)))

    def covers_call(self, settings: Mapping[str, Any], call: tuple[str, str]) -> bool:
        return self._holds(self._record.calls, ("call", settings["env"], call))

    def add(self, settings: Mapping[str, Any], calls: Iterable[tuple[str, str]]) -> None:
        """Seal what the run now uses. With nothing to seal, it makes no file and no key."""
        claims: list[Any] = [(name, settings[name]) for name in REACHING if settings[name]]
        claims += [("references", _environment(settings))] if references(settings) else []
        called = [("call", settings["env"], call) for call in calls]
        if not (self._path and (claims or called) and self._has_key()):
            return
        old = self._record
        new = _Record(1, self._extended(old.settings, claims), self._extended(old.calls, called))
        if new != old:
            write_atomically(self._path, msgspec.json.encode(new) + b"\n")
            self._record = new

    def _holds(self, digests: list[str], claim: Any) -> bool:
        return bool(self._key) and self._digest(claim) in digests

    def _extended(self, digests: list[str], claims: list[Any]) -> list[str]:
        new = [self._digest(claim) for claim in claims]
        return [*(x for x in digests if x not in new), *new][-_MOST_DIGESTS:]

    def _digest(self, claim: Any) -> str:
        return keyed_digest(self._key, _canonical(claim))

    def _has_key(self) -> bool:
        if not self._key and self._can_make_key:
            self._can_make_key = False
            self._key = account_key(create=True)
            if not self._key:
                log.warning(
                    "%s cannot be made or read, so resume will treat this run as someone else's.",
                    KEY_FILE,
                )
        return bool(self._key)


def _environment(settings: Mapping[str, Any]) -> dict[str, Any]:
    return without_secrets({name: settings.get(name) or None for name in ("env", *ARGUMENTS)})


def _canonical(value: Any) -> str:
    """Text that does not depend on the order of a table, which a file may change."""
    if isinstance(value, dict | set):
        items = value.items() if isinstance(value, dict) else value
        return f"{{{','.join(sorted(map(_canonical, items)))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_canonical, value))}]"
    return ascii(value)
