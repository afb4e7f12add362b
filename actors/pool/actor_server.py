"""What the fork server and the spawn server share: taking a pool's orders until it is gone."""

import contextlib
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

from ...system.channel import Channel
from ..spec import ActorSpec


class ActorServer(ABC):
    """Actors are known by the serial numbers that the pool gave them."""

    _ends_quietly_on: type[OSError] = ConnectionError

    def __init__(self, pool: Channel) -> None:
        self._pool = pool

    def serve(self, folders: Iterable[str]) -> None:
        """Start an actor for each (serial, spec), and stop one for each (serial, None).

        Once the pool is gone, end every actor and remove its temporary `folders`.
        """
        try:
            with contextlib.suppress(EOFError, self._ends_quietly_on):
                while True:
                    self._take_an_order()
                    for serial, code in self._reap():
                        self._pool.send(("exited", serial, code))
        finally:
            self._end_all()
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)

    def _take_an_order(self) -> None:
        if self._pool.poll(0.1):
            serial, spec = self._pool.recv()
            if spec:
                self._pool.send(("started", serial, self._start(serial, spec)))
            elif serial in self._running():
                self._stop(serial)

    def _end_all(self) -> None:
        for serial in self._running():
            self._stop(serial)
        while self._running():
            self._reap()
            time.sleep(0.005)

    @abstractmethod
    def _running(self) -> Collection[int]: ...

    @abstractmethod
    def _start(self, serial: int, spec: ActorSpec) -> int:
        """Return the new actor's process id."""

    @abstractmethod
    def _stop(self, serial: int) -> None:
        """Ask the actor to end. `_reap` kills it if it takes too long."""

    @abstractmethod
    def _reap(self) -> list[tuple[int, int]]:
        """The serial number and exit code of each actor that has ended since the last call."""
