"""A pool's actor processes: starting them, and noticing which have died or hung."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...protocol.wire.messages import Failure
from ...system import processes
from ...system.channel import Channel
from ...system.child import (
    FROM_PARENT,
    GRACE_SECONDS,
    ChildProcess,
    log_tail,
    module_command,
    trim_log,
)
from ...system.errors import RunError
from ...system.platforms import LINUX
from ..probing.probe import BUILD_SECONDS
from ..spec import ActorSpec

_KEPT_LOGS = 100
_LEAST_GROWTH = 1 << 24  # bytes
_SERVER = "actors.pool.fork_server" if LINUX else "actors.pool.spawn_server"


@dataclass
class ActorProcess:
    spec: ActorSpec
    serial: int
    """Its name in the server. Actor ids will not do: a resumed learner uses them again."""
    heard: float
    peer: bytes | None = None
    """Its connection, once it is ready for credits."""
    largest_memory: int = 0
    """The most that it was seen to hold while it built its environments."""


class Supervisor:
    def __init__(self, folders: list[Path], parent: Channel | None = None) -> None:
        """The fork or spawn server removes the folders, should this process be killed.

        The `parent` may offer its probe as the first actor. It is then sent that actor's spec, and
        None to stop it, and answers with the exit code and the output if the actor ends.
        """
        self._parent, self._adopted = parent, -1
        self.actors: dict[int, ActorProcess] = {}
        self._serials = itertools.count()
        self._pids: dict[int, int] = {}
        self._exits: dict[int, tuple[int, float]] = {}
        self._old_logs: list[Path] = []
        self._server = ChildProcess(module_command(_SERVER), folders)

    def start(self, spec: ActorSpec) -> None:
        process = ActorProcess(spec, next(self._serials), time.monotonic())
        self.actors[spec.assignment.actor] = process
        if self._parent and not process.serial and not FROM_PARENT.empty():
            self._adopted = spec.assignment.actor
            self._pids[process.serial] = FROM_PARENT.get()
            self._parent.send(spec)
        else:
            self._server.send((process.serial, spec))

    def stop(self, actor: int) -> None:
        process = self.actors.pop(actor)
        self._old_logs.append(process.spec.log)
        while len(self._old_logs) > _KEPT_LOGS:
            with contextlib.suppress(OSError):
                self._old_logs.pop(0).unlink()
        if self._parent and actor == self._adopted:
            self._adopted, _ = -1, self._pids.pop(process.serial)
            self._parent.send(None)
        else:
            self._server.send((process.serial, None))

    def failures(self) -> Iterator[Failure]:
        """Actors that have ended or stalled. Read their socket first, or they seem silent."""
        now = time.monotonic()
        # After this pause, an actor's last message, with the reason, has come.
        ended = {serial: code for serial, (code, when) in self._exits.items() if now - when > 0.1}
        self._exits = {serial: x for serial, x in self._exits.items() if serial not in ended}
        self._read_events()
        if self._adopted in self.actors and not FROM_PARENT.empty():
            code, output = FROM_PARENT.get()
            yield Failure(self._adopted, processes.describe_exit(code), output)
        for actor, process in list(self.actors.items()):
            limit = process.spec.settings.stall_seconds
            if not process.peer:
                limit = max(limit, BUILD_SECONDS)
                self._note_growth(process, now)
            if process.serial in ended:
                how = processes.describe_exit(ended[process.serial])
                output = ""
                with contextlib.suppress(OSError), open(process.spec.log, "rb") as log:
                    output = log_tail(log)
                yield Failure(actor, how, output)
            elif now - process.heard > limit:
                yield Failure(
                    actor,
                    f"made no progress for {limit:g} s and was ended (if one step can take "
                    "that long, raise stall_seconds)",
                )

    def shared_memory(self) -> int:
        """The bytes that this process and the server hold, without mapped libraries."""
        try:
            infos = [psutil.Process(pid).memory_info() for pid in (os.getpid(), self._server.pid)]
        except psutil.Error:
            return 0
        return sum(info.rss - getattr(info, "shared", 0) for info in infos)

    def trim_logs(self) -> None:
        self._server.poll()
        for process in self.actors.values() if LINUX else ():  # The spawn server does it itself.
            with contextlib.suppress(OSError), open(process.spec.log, "ab+") as log:
                trim_log(log)

    def close(self) -> None:
        orphans = list(self._pids.values()) if self._server.poll() is not None else []
        self._server.close(GRACE_SECONDS + 1 if self._pids else 0)
        for pid in orphans:
            processes.kill_group(pid)

    def _note_growth(self, process: ActorProcess, now: float) -> None:
        """Building thousands of environments is one call, whose only sign of life is its memory."""
        if now - process.heard > 1 and (pid := self._pids.get(process.serial)):
            with contextlib.suppress(psutil.Error):
                memory = psutil.Process(pid).memory_info().rss
                if memory > process.largest_memory + _LEAST_GROWTH:
                    process.largest_memory, process.heard = memory, now

    def _read_events(self) -> None:
        server = self._server
        try:
            while server.channel.poll():
                event, serial, number = server.channel.recv()
                if event == "started":
                    self._pids[serial] = number
                else:
                    del self._pids[serial]
                    self._exits[serial] = number, time.monotonic()
        except (EOFError, OSError):
            how = processes.describe_exit(server.poll(5) or 0)
            said = f"{server.output()}\nThe process that starts actors {how}."
            raise RunError(said.strip()) from None
