"""A pool on each of some hosts, over SSH."""

import shlex
import shutil
from collections.abc import Sequence

from ...system.errors import ConfigError
from ...system.platforms import WINDOWS
from .pools import POOL_COMMAND

_SSH = [
    "ssh",
    "-T",
    "-o",
    "BatchMode=yes",
    "-o",
    "ConnectTimeout=4",
    "-o",
    "ServerAliveInterval=10",
]


def check_ssh(hosts: Sequence[str]) -> None:
    if WINDOWS:
        raise ConfigError(
            "hosts is set, but a learner on Windows cannot start pools by SSH. "
            "Use --listen, and run pronk actors on each host."
        )
    if not shutil.which("ssh"):
        raise ConfigError("hosts is set, but there is no ssh command. Install an OpenSSH client.")
    if bad := [host for host in hosts if host.startswith("-") or len(host.split()) != 1]:
        raise ConfigError(f"{bad[0]!r} is not a host. Write hosts as a,b or user@a,user@b.")


def ssh_commands(hosts: Sequence[str]) -> dict[str, list[str]]:
    return {host: [*_SSH, host, shlex.join(POOL_COMMAND)] for host in hosts}
