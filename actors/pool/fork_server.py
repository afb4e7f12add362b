"""The process that forks a pool's actors on Linux, and collects their exit codes.

It imports torch once and starts no thread, so an actor starts in milliseconds and shares that
memory. It and the pool watch each other: whichever outlives the other ends the actors.
"""

import contextlib
import gc
import importlib
import os
import signal
import time
import traceback
from collections.abc import Collection

import psutil

from ...system import processes
from ...system.channel import Channel
from ...system.child import GRACE_SECONDS, receive_orders
from ..spec import ActorSpec
from .actor_server import ActorServer

_MARK = "PRONK_ACTOR_PID"


class ForkServer(ActorServer):
    _ends_quietly_on = OSError

    def __init__(self, pool: Channel) -> None:
        super().__init__(pool)
        self._actors: dict[int, int] = {}  # pid to serial number
        self._deadlines: dict[int, float] = {}

    def _running(self) -> Collection[int]:
        return self._actors.values()

    def _end_all(self) -> None:
        super()._end_all()
        processes.kill_all(processes.descendants(os.getpid()))

    def _start(self, serial: int, spec: ActorSpec) -> int:
        parent = os.getpid()
        if not (pid := os.fork()):
            try:
                self._pool.close()
                _be_actor(spec, parent)
            except processes.Terminated:
                os._exit(0)
            except SystemExit as leaving:
                os._exit(leaving.code if isinstance(leaving.code, int) else 1)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self._actors[pid] = serial
        return pid

    def _stop(self, serial: int) -> None:
        pid = next(pid for pid, known in self._actors.items() if known == serial)
        self._deadlines.setdefault(pid, time.monotonic() + GRACE_SECONDS)
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)

    def _reap(self) -> list[tuple[int, int]]:
        for pid, deadline in self._deadlines.items():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
        ended = []
        with contextlib.suppress(ChildProcessError):
            while (result := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = result
                if pid in self._actors:
                    self._deadlines.pop(pid, None)
                    ended.append((self._actors.pop(pid), os.waitstatus_to_exitcode(status)))
                    _end_children(pid)
        return ended


def _end_children(actor: int) -> None:
    """End a dead actor's process group, and those of its children that left the group."""
    processes.kill_group(actor)
    for process in processes.descendants(os.getpid()):
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_MARK) == str(actor):
                process.kill()


def _be_actor(spec: ActorSpec, parent: int) -> None:
    from .life import be_actor

    os.setpgid(0, 0)
    processes.die_with_parent(parent)
    processes.unwind_on_sigterm()
    processes.name_process("pronk-actor")
    os.environ[_MARK] = str(os.getpid())
    with contextlib.suppress(OSError):  # A full disk is the learner's to report.
        log = os.open(spec.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
    be_actor(spec)


def main() -> None:
    pool, folders = receive_orders("pronk-forks")
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
        signal.signal(number, lambda *_: None)  # The pool decides when to stop.
    processes.adopt_orphans()
    gc.disable()
    from ...system.machine import keep_freed_memory

    importlib.import_module(".life", __package__)  # With torch, once for all actors.
    keep_freed_memory()
    gc.freeze()  # A collection would touch, and so copy, every shared page.
    gc.enable()
    ForkServer(pool).serve(folders)
    os._exit(0)


if __name__ == "__main__":
    main()
