"""Starting pools, here and on other hosts. Launchers only place them; data stays on ZeroMQ."""

import base64
import contextlib
import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from ..actors._processes import descendants, describe_exit, kill_all, module_command
from ..actors._uplink import FIRST_WAIT_SECONDS
from ..protocol._addresses import Address
from ..protocol._config import Config
from ..protocol._errors import ConfigError, RunError
from ..protocol._keys import Key

POOL_COMMAND = module_command("actors._tethered")
_STABLE_SECONDS = 5.0
_REMOTE_STABLE_SECONDS = 2 * FIRST_WAIT_SECONDS  # One that cannot reach us gives up only slowly.
_MOST_QUICK_EXITS = 5
log = logging.getLogger("pronk")


class Launcher(Protocol):
    def poll(self) -> None:
        """Replace pools that have ended. Raises if one cannot be kept going."""

    def close(self) -> None: ...


def pool_orders(**orders: Any) -> bytes:
    """The line that a tethered pool reads."""
    common = {"path": [os.path.abspath(folder) for folder in sys.path], "directory": os.getcwd()}
    return json.dumps(common | orders).encode() + b"\n"


class TetheredPool:
    """A command that runs a pool for as long as its input stays open, restarted if it ends."""

    def __init__(self, name: str, command: Sequence[str], orders: bytes, *, vital: bool) -> None:
        """A `vital` pool that keeps failing fails the run. Others are retried ever slower."""
        self._name, self._command, self._orders, self._vital = name, command, orders, vital
        self._quick_exits = 0
        self._restart_at: float | None = None
        self._start()

    @property
    def hopeless(self) -> bool:
        return self._quick_exits >= _MOST_QUICK_EXITS

    def poll(self) -> None:
        now = time.monotonic()
        if self._restart_at is not None:
            if now >= self._restart_at:
                self._start()
        elif (code := self._process.poll()) is not None:
            stable = _STABLE_SECONDS if self._vital else _REMOTE_STABLE_SECONDS
            quick = now - self._started < stable and code >= 0
            self._quick_exits = self._quick_exits + 1 if quick else 0
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2000))
            said = self._output.read().decode(errors="replace").strip()
            news = f"{said}\n" * bool(said and code > 0) + f"{self._name} {describe_exit(code)}"
            self.close()
            if self.hopeless and self._vital:
                raise RunError(f"{news}, {self._quick_exits} times in a row.")
            pause = min(60.0, 0.2 * 2**self._quick_exits)
            log.warning("%s. It is started again in %.0f s.", news, pause)
            self._restart_at = now + pause

    def kill(self) -> None:
        """End a pool that has stopped answering. `poll` then replaces it."""
        self._process.kill()

    def close(self) -> None:
        family = descendants(self._process.pid) if self._process.poll() is None else []
        with contextlib.suppress(OSError):
            self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
        kill_all(family)
        self._output.close()

    def _start(self) -> None:
        self._started, self._restart_at = time.monotonic(), None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            process_group=0,  # Ctrl-C is for the learner, which saves and then ends the pools.
        )
        assert self._process.stdin
        self._input = self._process.stdin
        with contextlib.suppress(OSError):
            self._input.write(self._orders)
            self._input.flush()


def local_pool(config: Config, socket: Path, logs: Path, factory: bytes | None) -> TetheredPool:
    orders: dict[str, Any] = {"target": str(socket), "logs": str(logs.absolute())}
    if config.actors != "auto":
        orders["actors"] = config.actors
    if factory:
        orders["factory"] = base64.b64encode(factory).decode()
    return TetheredPool("The local pool", POOL_COMMAND, pool_orders(**orders), vital=True)


class HostPools:
    """A tethered pool on each of some hosts. The run fails only if all are hopeless."""

    def __init__(self, commands: dict[str, list[str]], orders: bytes, *, alone: bool) -> None:
        self._alone = alone
        self._pools = [
            TetheredPool(f"The pool on {host}", command, orders, vital=False)
            for host, command in commands.items()
        ]

    def poll(self) -> None:
        for pool in self._pools:
            pool.poll()
        if self._alone and all(pool.hopeless for pool in self._pools):
            raise RunError(
                "No host's pool stays up; the lines above say why. Each host needs pronk at "
                f"{sys.executable}, a login with no password, and a way to this host's port."
            )

    def close(self) -> None:
        for pool in self._pools:
            pool.close()


def check_cluster(config: Config) -> None:
    """Refuse, before anything starts, a way of placing pools that cannot work here."""
    if config.hosts and not shutil.which("ssh"):
        raise ConfigError("hosts is set, but there is no ssh command. Install an OpenSSH client.")
    if bad := [host for host in config.hosts if host.startswith("-") or len(host.split()) != 1]:
        raise ConfigError(f"{bad[0]!r} is not a host. Write hosts as a,b or user@a,user@b.")
    if config.cluster == "slurm" and not os.environ.get("SLURM_JOB_NODELIST"):
        raise ConfigError("cluster is slurm, but this is no Slurm job. Use sbatch or salloc.")


def remote_pools(config: Config, address: Address, key: Key) -> Launcher | None:
    orders = pool_orders(target=str(address), key=key.secret)
    if config.cluster == "ray":
        from ._ray import RayPools

        return RayPools(orders, skip_own_node=config.actors != 0)
    if config.cluster == "slurm":
        commands = {
            node: [
                "srun", "--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={node}",
                "--whole", "--cpu-bind=none", "--unbuffered", *POOL_COMMAND,
            ]
            for node in _slurm_nodes()
            if config.actors == 0 or node != os.environ.get("SLURMD_NODENAME")
        }  # fmt: skip
    else:
        ssh = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=4"]
        ssh += ["-o", "ServerAliveInterval=10"]
        commands = {host: [*ssh, host, shlex.join(POOL_COMMAND)] for host in config.hosts}
    return HostPools(commands, orders, alone=config.actors == 0) if commands else None


def _slurm_nodes() -> list[str]:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
    try:
        return subprocess.check_output(command, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError) as error:
        raise RunError(f"Cannot list the job's nodes: {error}") from None
