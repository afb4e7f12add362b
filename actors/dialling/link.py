"""One simulator's connection: lines in and out, within limits."""

import contextlib
import math
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from ...system.errors import printable
from ..envs.group import Departed

MOST_LINE_BYTES, MOST_FIRST_LINE_BYTES = 1 << 25, 1 << 20
DEEPEST = 32
_FAREWELL_SECONDS = 1.0
_NOT_NESTING = bytes(set(range(256)) - set(b'[]{}"'))
_LEVELS = np.array([(x in b"[{") - (x in b"]}") for x in range(256)], np.int8)
_ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())
Line = TypeVar("Line")


def parsed(line: bytes | bytearray, kind: type[Line]) -> Line:
    """Raises ValueError, with a text for the simulator's author."""
    marks = re.sub(rb"\\.", b"", line).translate(None, _NOT_NESTING)
    brackets = np.frombuffer(b"".join(marks.split(b'"')[::2]), np.uint8)
    if len(brackets) > DEEPEST and _LEVELS[brackets].cumsum().max() > DEEPEST:
        raise ValueError(f"it nests more than {DEEPEST} deep")
    try:
        return msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except msgspec.ValidationError as error:
        hint = f"The fields are {', '.join(getattr(kind, '__struct_fields__', ()))}"
        if " - at " in str(error):
            hint = "Spaces are named as in Gymnasium: Box, Discrete, Dict" * (
                ".type`" in str(error)
            )
        raise ValueError(f"{error!s:.150}. {hint}".rstrip(". ")) from None
    except msgspec.DecodeError as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. Write one JSON object on each line, with null for a NaN"
        ) from None


class Link:
    """Every method raises `Departed` once the connection has ended, for whatever reason."""

    def __init__(self, connection: socket.socket, on_end: Callable[[], object]) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._on_end, self._buffer = connection, on_end, bytearray()
        self.patience_seconds = 10.0
        self.turn: threading.Lock | None = None
        """If set, its thread holds this lock, and gives it up while it waits for the simulator."""
        self.heard = time.monotonic()
        self.asked = math.inf
        """When the wait for its next line began, while that lasts."""
        self._displaced = ""
        self.ended = False
        self.fault = ""
        """Why pronk ended it, if that was the simulator's fault."""

    def ask(self, message: dict[str, Any], kind: type[Line]) -> Line:
        return self.read(kind, MOST_LINE_BYTES, _ENCODER.encode(message) + b"\n")

    def read(self, kind: type[Line], most_bytes: int, question: bytes = b"") -> Line:
        if self.ended:
            raise Departed(self.fault or "The simulator has hung up.")
        try:
            self.asked = time.monotonic()
            with self._aside():
                line, self.asked = self._next_line(question, most_bytes), math.inf
            self.heard = time.monotonic()
            return parsed(line, kind)
        except TimeoutError:
            hint = "End each line with a newline, and flush it."
            raise self.end(f"No line came within {self.patience_seconds:g} s. {hint}") from None
        except ValueError as error:
            raise self.end(f"The line is refused: {error!s:.300}.") from None
        except OSError:
            raise self.end(self._displaced) from None

    def displace(self, why: str) -> None:
        """From any thread, end the wait for its next line, and so the connection."""
        self._displaced = why
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def end(self, fault: str = "") -> Departed:
        """Hang up, after a line that gives the `fault`. Return the error for the caller."""
        if not self.ended:
            self.ended, self.fault = True, printable(fault)
            with self._aside(), contextlib.suppress(OSError), self._socket:
                if fault:
                    self._say_why()
            self._on_end()
        return Departed(self.fault or "The simulator has hung up.")

    def _next_line(self, question: bytes, most_bytes: int) -> bytearray:
        deadline, searched = time.monotonic() + self.patience_seconds, 0
        self._socket.settimeout(self.patience_seconds)
        self._socket.sendall(question)
        while (end := self._buffer.find(b"\n", searched)) < 0 and len(self._buffer) <= most_bytes:
            searched = len(self._buffer)
            self._buffer += self._received(deadline)
        if not 0 <= end <= most_bytes:
            raise ValueError(f"it is longer than {most_bytes:,} bytes")
        line, self._buffer = self._buffer[:end], self._buffer[end + 1 :]
        return line

    def _received(self, deadline: float) -> bytes:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionError
        return data

    def _say_why(self) -> None:
        """Closing with unread bytes would reset the connection, and could lose this line."""
        self._socket.settimeout(_FAREWELL_SECONDS)
        self._socket.sendall(_ENCODER.encode({"error": self.fault}) + b"\n")
        self._socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while True:
            self._received(deadline)

    def _aside(self) -> contextlib.AbstractContextManager[None]:
        return aside(self.turn) if self.turn else contextlib.nullcontext()


@contextlib.contextmanager
def aside(turn: threading.Lock) -> Iterator[None]:
    """Let the other threads have their turns meanwhile."""
    turn.release()
    try:
        yield
    finally:
        turn.acquire()
