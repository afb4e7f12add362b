"""A two-way channel between a parent and its child, whose end is the child's standard input.

It is a socket pair, or on Windows a named pipe. Each end sees at once when the other has closed.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from multiprocessing import Pipe

if sys.platform == "win32":
    import _winapi
    import msvcrt
    from multiprocessing.connection import PipeConnection

    class Channel(PipeConnection):
        def poll(self, timeout: float | None = 0.0) -> bool:
            """As with a socket, a closed channel is ready, and it is `recv` that raises."""
            try:
                return super().poll(timeout)
            except BrokenPipeError:
                return True

    def _copy(handle: int, /) -> int:
        me = _winapi.GetCurrentProcess()
        return _winapi.DuplicateHandle(me, handle, me, 0, False, _winapi.DUPLICATE_SAME_ACCESS)

    def _descriptor(handle: int, /) -> int:
        return msvcrt.open_osfhandle(_copy(handle), os.O_NOINHERIT)

    def _standard_input() -> int:
        return msvcrt.get_osfhandle(0)

else:
    from multiprocessing.connection import Connection

    Channel = Connection  # pyright: ignore[reportAssignmentType]

    _copy = _descriptor = os.dup

    def _standard_input() -> int:
        return 0


@contextlib.contextmanager
def new_channel() -> Iterator[tuple[Channel, int]]:
    """In the parent: its own end, and a file descriptor to start the child with in this context."""
    ours, theirs = Pipe()
    with ours, theirs:
        channel, descriptor = Channel(_copy(ours.fileno())), _descriptor(theirs.fileno())
    try:
        yield channel, descriptor
    finally:
        os.close(descriptor)


def inherited_channel() -> Channel:
    """In the child: its end. Standard input is empty from now on, so nothing else can read it."""
    channel = Channel(_copy(_standard_input()))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return channel
