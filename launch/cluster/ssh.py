"""A pool on each of some hosts, over SSH."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from ...protocol.errors import ConfigError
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
    if not shutil.which("ssh"):
        raise ConfigError("hosts is set, but there is no ssh command. Install an OpenSSH client.")
    if bad := [host for host in hosts if host.startswith("-") or len(host.split()) != 1]:
        raise ConfigError(f"{bad[0]!r} is not a host. Write hosts as a,b or user@a,user@b.")


def ssh_commands(hosts: Sequence[str]) -> dict[str, list[str]]:
    return {host: [*_SSH, host, shlex.join(POOL_COMMAND)] for host in hosts}


def is_known_host(host: str) -> bool:
    """Whether a known_hosts file has it, under the name and port that SSH would really use."""
    if not re.fullmatch(r"[\w.@:%/\[\]-]+", host, re.ASCII):
        return False

    def output(*words: str) -> str:
        return subprocess.run(words, capture_output=True, text=True, timeout=30).stdout

    try:
        options = dict(re.findall(r"(?m)^(\S+) (.*)", output("ssh", "-G", host)))
        name, port = options["hostname"], options["port"]
        name = options.get("hostkeyalias") or (name if port == "22" else f"[{name}]:{port}")
        files = f"{options['userknownhostsfile']} {options['globalknownhostsfile']}".split()
        return any(output("ssh-keygen", "-F", name, "-f", os.path.expanduser(x)) for x in files)
    except (OSError, subprocess.SubprocessError, KeyError):
        return False
