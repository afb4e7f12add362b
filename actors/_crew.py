"""A pool's actor processes: starting them, and noticing which have died or hung."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path

import psutil

from ..protocol._errors import RunError
from ..protocol._messages import Failure
from . import _processes as processes
from ._nursery import GRACE_SECONDS
from ._spec import ActorSpec

_START_SECONDS = 120.0  # Building a simulator may take longer than any step.
_LOG_BYTES = 4 << 20
_KEPT_LOGS = 100


@dataclass
class Member:
    spec: ActorSpec
    serial: int
    """Its name in the nursery. Actor ids will not do: a resumed learner uses them again."""
    heard: float
    peer: bytes | None = None
    """Its connection, once it is ready for credits."""


class Crew:
    def __init__(self, folder: Path) -> None:
        self.members: dict[int, Member] = {}
        self._serials = itertools.count()
        self._pids: dict[int, int] = {}
        self._exits: dict[int, tuple[int, float]] = {}
        self._old_logs: list[Path] = []
        self._pipe, theirs = Pipe()
        self._nursery = subprocess.Popen(
            processes.module_command("actors._nursery", theirs.fileno(), folder),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,
            env=os.environ | processes.CHILD_ENVIRONMENT,
        )
        theirs.close()
        self._order(sys.path)

    def start(self, spec: ActorSpec) -> None:
        member = Member(spec, next(self._serials), time.monotonic())
        self.members[spec.assignment.actor] = member
        self._order((member.serial, spec))

    def stop(self, actor: int) -> None:
        member = self.members.pop(actor)
        self._old_logs.append(member.spec.log)
        while len(self._old_logs) > _KEPT_LOGS:
            self._old_logs.pop(0).unlink(missing_ok=True)
        self._order((member.serial, None))

    def failures(self) -> Iterator[Failure]:
        """Actors that have ended or stalled. Read their socket first, or they seem silent."""
        now = time.monotonic()
        # After this pause, an actor's last message, with the reason, has come.
        ended = {serial: code for serial, (code, when) in self._exits.items() if now - when > 0.1}
        self._exits = {serial: x for serial, x in self._exits.items() if serial not in ended}
        self._read_events()
        for actor, member in list(self.members.items()):
            limit = member.spec.config.stall_seconds
            limit = limit if member.peer else max(limit, _START_SECONDS)
            if member.serial in ended:
                how = processes.describe_exit(ended[member.serial])
                yield Failure(actor, how, _tail(member.spec.log))
            elif now - member.heard > limit:
                yield Failure(
                    actor,
                    f"made no progress for {limit:g} s and was ended (if one step can take "
                    "that long, raise stall_seconds)",
                )

    def shared_memory(self) -> int:
        """The bytes that this process and the nursery hold, without mapped libraries."""
        try:
            infos = [psutil.Process(pid).memory_info() for pid in (os.getpid(), self._nursery.pid)]
        except psutil.Error:
            return 0
        return sum(info.rss - getattr(info, "shared", 0) for info in infos)

    def trim_logs(self) -> None:
        """Keep an environment that prints at every step from filling the disk."""
        for member in self.members.values():
            with contextlib.suppress(OSError):
                if (log := member.spec.log).stat().st_size > _LOG_BYTES:
                    tail = _tail(log, _LOG_BYTES // 4)
                    log.write_text(f"[earlier output was cut]\n{tail}\n")

    def close(self) -> None:
        family = processes.descendants(self._nursery.pid)
        self._pipe.close()
        try:
            self._nursery.wait(GRACE_SECONDS + 1 if self._pids else 0)
        except subprocess.TimeoutExpired:
            self._nursery.kill()
            self._nursery.wait()
        for pid in self._pids.values() if self._nursery.returncode else ():
            processes.kill_group(pid)
        processes.kill_all(family)

    def _order(self, order: object) -> None:
        with contextlib.suppress(OSError):  # `_read_events` reports a dead nursery.
            self._pipe.send(order)

    def _read_events(self) -> None:
        try:
            while self._pipe.poll():
                event, serial, number = self._pipe.recv()
                if event == "started":
                    self._pids[serial] = number
                else:
                    del self._pids[serial]
                    self._exits[serial] = number, time.monotonic()
        except (EOFError, OSError):
            how = processes.describe_exit(self._nursery.wait())
            raise RunError(f"The process that starts actors {how}.") from None


def _tail(log: Path, size: int = 2000) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, log.stat().st_size - size))
            return file.read(size).decode(errors="replace").strip()
    except OSError:
        return ""
