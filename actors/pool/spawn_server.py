"""The process that starts a pool's actors on macOS and Windows, and collects their exit codes.

It takes the fork server's place and speaks as that does, but each actor is a new Python that
imports torch for itself. An actor ends when its channel to this process closes.
"""

import time
from collections.abc import Collection

from ...system import signals
from ...system.channel import Channel
from ...system.child import GRACE_SECONDS, ChildProcess, module_command, receive_orders
from ..spec import ActorSpec
from .actor_server import ActorServer

_ACTOR_COMMAND = module_command("actors.pool.spawned")


class SpawnServer(ActorServer):
    def __init__(self, pool: Channel) -> None:
        super().__init__(pool)
        self._actors: dict[int, ChildProcess] = {}
        self._deadlines: dict[int, float] = {}

    def _running(self) -> Collection[int]:
        return self._actors.keys()

    def _start(self, serial: int, spec: ActorSpec) -> int:
        try:
            actor = ChildProcess(_ACTOR_COMMAND, spec, spec.log)
        except OSError:  # A full disk is the learner's to report.
            actor = ChildProcess(_ACTOR_COMMAND, spec)
        self._actors[serial] = actor
        return actor.pid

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
    SpawnServer(pool).serve(folders)


if __name__ == "__main__":
    main()
