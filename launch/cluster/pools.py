"""Keeping pools going: the local one, and one on each of some hosts."""

import contextlib
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from ...actors.pool.connection import FIRST_WAIT_SECONDS
from ...actors.pool.pool import PoolOptions
from ...config.fields import Fields
from ...system.child import ChildProcess, Restarts, module_command
from ...system.errors import ConfigError, RunError
from ...system.processes import describe_exit

POOL_COMMAND = module_command("actors.pool.launched")
# A pool that cannot reach the learner waits a while before it ends, which must not count as stable.
REMOTE_STABLE_SECONDS = 2 * FIRST_WAIT_SECONDS
_MOST_REMOTE_RESTARTS = 30  # With their pauses, these outlast a host's reboot.
_MOST_FIRST_TRIES = 5  # If none has ever worked, the set-up is wrong.
log = logging.getLogger("pronk")


class Launcher(Protocol):
    def poll(self) -> None:
        """Replace pools that have ended."""

    def hopeless(self, *, has_worked: bool) -> bool:
        """Whether all its pools keep ending. `has_worked` says that some host has sent steps."""
        ...

    def close(self) -> None: ...


class LaunchedPool:
    """A command that runs a pool, and is started again if it ends."""

    def __init__(
        self, name: str, command: Sequence[str], options: PoolOptions, restarts: Restarts
    ) -> None:
        self._name, self._command, self._options, self.restarts = name, command, options, restarts
        self._child: ChildProcess | None = ChildProcess(command, options)

    def poll(self) -> None:
        if self._child is None:
            if self.restarts.due:
                self._child = ChildProcess(self._command, self._options)
        elif (code := self._child.poll()) is not None:
            said, follows = self._child.output(), self.restarts.ended(self._child.started)
            self.close()
            self._ended(code, said if code > 0 else "", follows)

    def kill(self) -> None:
        """End a pool that has stopped answering. `poll` then replaces it."""
        if self._child:
            self._child.kill()

    def close(self) -> None:
        if self._child:
            self._child.close(patience_seconds=5)
            self._child = None

    def _ended(self, code: int, said: str, follows: str) -> None:
        log.warning("%s", f"{said}\n{self._name} {describe_exit(code)}. {follows}".strip())


class LocalPool(LaunchedPool):
    """The run fails if this one keeps ending before it has done any work."""

    def __init__(self, settings: Fields, socket: Path, logs: Path) -> None:
        options = PoolOptions(
            target=str(socket),
            actors=None if settings.actors == "auto" else settings.actors,
            allow=None,
            wait_seconds=math.inf,
            log_dir=logs.absolute(),
        )
        super().__init__("The local pool", POOL_COMMAND, options, Restarts(math.inf))
        self._probe: ChildProcess | None = None

    def adopt(self, probe: ChildProcess) -> None:
        """Offer the pool a probe that stands by as its first actor, and carry their messages."""
        if self._child:
            self._probe = probe
            self._child.send(probe.pid)

    def poll(self) -> None:
        if (probe := self._probe) and (pool := self._child):
            with contextlib.suppress(EOFError, OSError):
                while pool.channel.poll():
                    if spec := pool.channel.recv():
                        probe.send(spec)
                    else:
                        self._close_probe()
            if self._probe and (code := probe.poll()) is not None:
                pool.send((code, probe.output()))
                self._close_probe()
        super().poll()

    def close(self) -> None:
        self._close_probe()
        super().close()

    def _close_probe(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None

    def has_worked(self) -> None:
        self.restarts.in_a_row = 0

    def _ended(self, code: int, said: str, follows: str) -> None:
        if code == 2:  # It refused the run, and would do so again.
            raise ConfigError(said)
        if self.restarts.exhausted:
            raise RunError(f"{said}\nThe local pool {describe_exit(code)}. {follows}".strip())
        super()._ended(code, said, follows)


class HostPools:
    """A pool on each of some hosts."""

    def __init__(self, commands: dict[str, list[str]], options: PoolOptions) -> None:
        self._pools = []
        for host, command in commands.items():
            restarts = Restarts(REMOTE_STABLE_SECONDS, _MOST_REMOTE_RESTARTS)
            self._pools.append(LaunchedPool(f"The pool on {host}", command, options, restarts))

    def poll(self) -> None:
        for pool in self._pools:
            pool.poll()

    def hopeless(self, *, has_worked: bool) -> bool:
        most = _MOST_REMOTE_RESTARTS if has_worked else _MOST_FIRST_TRIES
        return all(pool.restarts.in_a_row >= most for pool in self._pools)

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._pools)) as threads:  # Each may take seconds.
            list(threads.map(LaunchedPool.close, self._pools))
