"""A TCP relay on the loopback address, whose links can be cut."""

import contextlib
import select
import socket
import threading
import time


class Relay:
    def __init__(self, target_port):
        self._target, self._links, self._down_until = target_port, set(), 0.0
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, seconds):
        """End every link in mid-stream, and refuse new ones for a while."""
        self._down_until = time.monotonic() + seconds
        for link in list(self._links):
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut(0)
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._carry, args=self._server.accept()[:1], daemon=True
                ).start()

    def _carry(self, near):
        with near, contextlib.suppress(OSError):
            if time.monotonic() < self._down_until:
                return
            with socket.create_connection(("127.0.0.1", self._target)) as far:
                self._links.add(near)
                other, poller = (
                    {near.fileno(): (near, far), far.fileno(): (far, near)},
                    select.poll(),
                )
                for descriptor in other:
                    poller.register(descriptor, select.POLLIN)
                while data := (pair := other[poller.poll()[0][0]])[0].recv(1 << 16):
                    pair[1].sendall(data)
        self._links.discard(near)
