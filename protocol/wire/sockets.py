"""ZeroMQ sockets with bounded queues, whose calls never block."""

import contextlib
import socket
from collections.abc import Iterator, Sequence

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from ...system.errors import ConfigError
from ...system.platforms import LINUX
from . import loopback
from .addresses import Address
from .doorman import Doorman
from .gate import Gate
from .keys import Key
from .messages import MAX_HEADER_BYTES, SILENCE_SECONDS, WEIGHTS_CHUNK_BYTES

Frame = bytes | memoryview
_HEADROOM = 1 << 16  # CURVE's overhead counts toward the size limit.
_QUEUED_MESSAGES = 8192  # Room for 1 GB of weights in chunks. Credits bound the real traffic.
_LINK_EVENTS: dict[int, str] = {
    zmq.EVENT_CONNECTED: "connected",
    zmq.EVENT_CONNECT_RETRIED: "retried",
    zmq.EVENT_HANDSHAKE_SUCCEEDED: "secured",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "hung up",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "denied",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "foreign",
}


class _Socket:
    def __init__(self, kind: int, largest_frame: int) -> None:
        self._context = zmq.Context()
        self.socket = self._context.socket(kind)
        self.socket.linger = 0
        self.socket.sndhwm = self.socket.rcvhwm = _QUEUED_MESSAGES
        self.socket.maxmsgsize = max(largest_frame, MAX_HEADER_BYTES) + _HEADROOM

    def _send(self, frames: Sequence[Frame]) -> bool:
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True

    def close(self, linger_seconds: float = 0.0) -> None:
        self._context.destroy(linger=int(linger_seconds * 1000))


class Listener(_Socket):
    """The bound side. Each connection is a new peer, so a reconnection is never mistaken."""

    def __init__(self, largest_frame: int) -> None:
        super().__init__(zmq.ROUTER, largest_frame)
        self.socket.router_mandatory = True
        self.socket.backlog = 1024
        self._doorman: Doorman | None = None
        self._gate: Gate | None = None

    def bind_private(self, path: str) -> None:
        """Listen for this user's processes. `path` must lie in a folder that no other can enter."""
        if LINUX:
            self.socket.bind(f"ipc://{path}")
        else:
            key = loopback.fresh_key()
            loopback.announce(path, self.listen(loopback.ANY_LOOPBACK_PORT, key), key)

    def listen(self, address: Address, key: Key) -> Address:
        """Listen on TCP for holders of the key. Return the address, with port 0 filled in."""
        self._doorman = Doorman(self._context, z85.decode(key.pair("pool")[0]))
        self.socket.curve_publickey, self.socket.curve_secretkey = key.pair("learner")
        self.socket.curve_server = True
        self.socket.zap_domain = b"pronk"
        self.socket.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)
        self.socket.handshake_ivl = int(1000 * SILENCE_SECONDS)
        self._gate = Gate(self.socket)
        problem = "no such host is known"
        for numeric in address.resolved():
            self.socket.ipv6 = ":" in numeric.host
            try:
                self.socket.bind(f"tcp://{numeric}")
            except zmq.ZMQError as error:
                problem = zmq.strerror(error.errno or 0).lower()
                continue
            endpoint = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)
            self._gate.port = int(endpoint.rpartition(":")[2])
            return Address(address.host, self._gate.port)
        raise ConfigError(
            f"Cannot listen on {address}: {problem}. Choose a free port, "
            "and one of this machine's addresses or 0.0.0.0."
        )

    def receive(self, most: int = 256) -> Iterator[tuple[bytes, list[bytes]]]:
        """The waiting messages, each with its peer."""
        with contextlib.suppress(zmq.Again):
            for _ in range(most):
                peer = self.socket.recv(zmq.NOBLOCK, copy=False)
                if self._gate:
                    self._gate.proven.add(int(peer.get(zmq.SRCFD)))
                yield peer.bytes, self.socket.recv_multipart()

    def send(self, peer: bytes, frames: Sequence[Frame]) -> bool:
        """False if the peer has gone or reads nothing. The frames must never be written to."""
        return self._send([peer, *frames])

    def close(self, linger_seconds: float = 0.0) -> None:
        if self._gate:
            self._gate.close()
        if self._doorman:
            self._doorman.close()
        super().close(linger_seconds)


class Client(_Socket):
    """The dialling side. `target` is a numeric address, or a path given to `bind_private`."""

    def __init__(self, target: Address | str, key: Key | None = None) -> None:
        super().__init__(zmq.DEALER, WEIGHTS_CHUNK_BYTES)
        self._monitor = None
        self.socket.reconnect_ivl = 20 if isinstance(target, str) else 250
        if isinstance(target, str):
            if LINUX:
                self.socket.connect(f"ipc://{target}")
                return
            target, key = loopback.announced(target)
        if key:
            self.socket.curve_serverkey = key.pair("learner")[0]
            self.socket.curve_publickey, self.socket.curve_secretkey = key.pair("pool")
        self.socket.ipv6 = ":" in target.host
        self._monitor = self.socket.get_monitor_socket(sum(_LINK_EVENTS))
        self.socket.connect(f"tcp://{target}")

    def receive(self, most: int = 256) -> Iterator[list[bytes]]:
        with contextlib.suppress(zmq.Again):
            for _ in range(most):
                yield self.socket.recv_multipart(zmq.NOBLOCK)

    def send(self, frames: Sequence[Frame]) -> bool:
        """False if the queue is full. The frames must never be written to."""
        return self._send(frames)

    def link_events(self) -> Iterator[str]:
        """What happened to the TCP link; ZeroMQ reports failed connections in no other way."""
        while self._monitor is not None and self._monitor.poll(0):
            yield _LINK_EVENTS.get(recv_monitor_message(self._monitor)["event"], "other")

    def close(self, linger_seconds: float = 0.0) -> None:
        if self._monitor is not None:
            self.socket.disable_monitor()
        super().close(linger_seconds)


class Waker:
    """Lets one thread wake another from `wait`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._writer.send(b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def wait(sources: Sequence[_Socket | int], seconds: float) -> list[bool]:
    """Sleep until a socket or file descriptor can be read. Return which can."""
    items = [source if isinstance(source, int) else source.socket for source in sources]
    ready = dict(zmq.zmq_poll([(item, zmq.POLLIN) for item in items], int(seconds * 1000)))
    return [item in ready for item in items]
