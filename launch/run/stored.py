"""The settings with which a stored run goes on. Its folder may be damaged, or a stranger's."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from ...protocol.config.fields import LATER_SETTINGS, SETTINGS, given
from ...protocol.config.files import parse_settings, read_settings
from ...protocol.config.resolved import Settings
from ...protocol.errors import ConfigError
from ...protocol.system.files import decode_text
from ...protocol.system.trust import Trust
from .. import folder
from ..cluster.ssh import check_ssh, is_known_host

_OPTIONAL = ("run_dir", *LATER_SETTINGS)
log = logging.getLogger("pronk")


def stored_config(run: Path, saved: Settings | None) -> dict[str, Any]:
    """What config.toml says if it is whole. The checkpoint's settings make up for what is lost."""
    path = run / folder.CONFIG
    if saved is None:
        table = read_settings(path)
        if missing := _missing(table):
            raise ConfigError(
                f"{path} lacks {missing[0]}, and there is no checkpoint to take it from. "
                "Start the run again with pronk train."
            )
        return table
    text = ""
    with contextlib.suppress(OSError):
        text = decode_text(path.read_bytes(), "replace").rstrip("\0")  # A crash can leave zeros.
    table: dict[str, Any] = {}
    if not _is_a_beginning(text, folder.config_text(saved)):
        with contextlib.suppress(ConfigError):
            if not _missing(table := parse_settings(text.encode(), path)):
                return {"anneal_entropy": saved.anneal_entropy} | table
        whole_lines = text.rpartition("\n")[0]
        if not _missing(table := parse_settings(whole_lines.encode(), path)):
            return read_settings(path)  # Nothing is lost, so the last line is a mistake to name.
    log.warning("%s is incomplete, so what it lacks is taken from the checkpoint.", path)
    return given(saved) | table


def _missing(table: dict[str, Any]) -> list[str]:
    return [name for name in SETTINGS if name not in table and name not in _OPTIONAL]


def _is_a_beginning(text: str, whole: str) -> bool:
    """Whether the file was only cut short. Lines that may rightly differ are left out."""
    found, expected = (
        "".join(line for line in x.splitlines(True) if not line.startswith(("listen", *_OPTIONAL)))
        for x in (text, whole)
    )
    return expected.startswith(found) and found != expected


def check_reach(stored: dict[str, Any], overrides: dict[str, Any], trust: Trust) -> None:
    """A stored run may not send the user's key to a new host, nor bring a key of its own."""
    hosts, key_file = (
        None if name in overrides else stored.get(name) for name in ("hosts", "key_file")
    )
    if hosts:
        check_ssh(hosts)
        if unknown := [host for host in hosts if not is_known_host(host)]:
            raise ConfigError(
                f"The stored run would give your key to {unknown[0]}, a host that SSH does not "
                "know. Name the hosts that you want with --hosts, or none with --hosts ''."
            )
    if key_file and trust.holds(key_file):
        raise ConfigError(
            f"The stored run's key file {key_file} lies in the run folder, so whoever made the "
            "folder may have the key. Name the one that you want with --key-file."
        )
