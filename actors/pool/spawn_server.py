"""The process that starts a pool's actors on macOS and Windows, and collects their exit codes.

It takes the fork server's place and speaks as that does, but each actor is a new Python that
imports torch for itself. An actor ends when its channel to this process closes.
"""

import contextlib
import shutil
import time

from ...system import signals
from ...system.channel import Channel
from ...system.child import GRACE_SECONDS, ChildProcess, module_command, receive_orders
from ..spec import ActorSpec

_ACTOR_COMMAND = module_command("actors.pool.spawned")


class SpawnServer:
    def __init__(self, pool: Channel) -> None:
        self._pool = pool
        self._actors: dict[int, ChildProcess] = {}  # by the serial number that the pool gave
        self._deadlines: dict[int, float] = {}

    def serve(self) -> None:
        """Start an actor for each (serial, spec), and stop one for each (serial, None)."""
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    if self._pool.poll(0.1):
                        serial, spec = self._pool.recv()
                        if spec:
                            self._start(serial, spec)
                        elif serial in self._actors:
                            self._stop(serial)
                    for serial, code in self._reap():
                        self._pool.send(("exited", serial, code))
        finally:
            for serial in self._actors:
                self._stop(serial)
            while self._actors:
                self._reap()
                time.sleep(0.005)

    def _start(self, serial: int, spec: ActorSpec) -> None:
        try:
            actor = ChildProcess(_ACTOR_COMMAND, spec, spec.log)
        except OSError:  # A full disk is the learner's to report.
            actor = ChildProcess(_ACTOR_COMMAND, spec)
        self._actors[serial] = actor
        self._pool.send(("started", serial, actor.pid))

    def _stop(self, serial: int) -> None:
        self._deadlines.setdefault(serial, time.monotonic() + GRACE_SECONDS)
        self._actors[serial].ask_to_end()

    def _reap(self) -> list[tuple[int, int]]:
        ended = []
        for serial, actor in list(self._actors.items()):
            if (code := actor.poll()) is not None:
                self._actors.pop(serial).close()
                self._deadlines.pop(serial, None)
                ended.append((serial, code))
            elif serial in self._deadlines and time.monotonic() > self._deadlines[serial]:
                actor.kill()
        return ended


def main() -> None:
    pool, folders = receive_orders("pronk-spawns")
    signals.on_stop_signals(lambda: None)  # The pool decides when to stop.
    try:
        SpawnServer(pool).serve()
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
