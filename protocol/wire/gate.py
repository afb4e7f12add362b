"""Keeping connections that have not proved the key from using up the learner's open files."""

import contextlib
import socket
import struct
import threading

import zmq

from ...system.machine import allow_open_files

_KEPT_FOR_THE_RUN = 128  # files, pipes and sockets
_MOST_UNPROVEN = 4096
_WANTED_OPEN_FILES = 65536


class Gate:
    """ZeroMQ accepts whatever dials in. Once too many wait, this hangs up on the oldest."""

    def __init__(self, listener: zmq.Socket) -> None:
        """Make it before the socket is bound."""
        self._limit = allow_open_files(_WANTED_OPEN_FILES)
        self._listener = listener
        self._events = listener.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._unproven: dict[int, None] = {}  # descriptors, oldest first
        self.proven: set[int] = set()
        """The descriptors on which a message has come. Whoever receives one adds to this."""
        self.port = 0
        self._closing = False
        self._thread = threading.Thread(target=self._watch, name="pronk-gate", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._listener.disable_monitor()
        self._closing = True
        self._thread.join()

    def _watch(self) -> None:
        while not self._closing:
            with contextlib.suppress(zmq.Again):
                self._events.poll(100)
                while True:
                    event, descriptor = struct.unpack(
                        "=hi", self._events.recv_multipart(zmq.NOBLOCK)[0]
                    )
                    self.proven.discard(descriptor)
                    self._unproven.pop(descriptor, None)
                    if event == zmq.EVENT_ACCEPTED:
                        self._unproven[descriptor] = None
                        self._make_room()

    def _make_room(self) -> None:
        """Half of the free descriptors stay free, for the next burst."""
        free = self._limit - _KEPT_FOR_THE_RUN - len(self.proven)
        while len(self._unproven) > max(0, min(_MOST_UNPROVEN, free // 2)):
            del self._unproven[oldest := next(iter(self._unproven))]
            if oldest not in self.proven:
                self._hang_up(oldest)

    def _hang_up(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # It may have closed, and its number be in other use.
            connection = socket.socket(fileno=descriptor)
            try:
                if connection.getsockname()[1:2] == (self.port,):
                    connection.shutdown(socket.SHUT_RDWR)
            finally:
                connection.detach()  # ZeroMQ closes it.
