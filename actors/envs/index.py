"""`env_index`: a number that no other live environment on this host has, in this run or another."""

import contextlib
import errno
import socket
from collections.abc import Iterator

from ...system.errors import RunError
from ...system.platforms import LINUX

_NAME, _FIRST_PORT, _MOST_INDICES = "pronk-env", 23_000, 40_000


@contextlib.contextmanager
def claim_index() -> Iterator[int]:
    """Hold the lowest free number, by binding a socket's name. Even a killed process frees that."""
    with socket.socket(socket.AF_UNIX if LINUX else socket.AF_INET, socket.SOCK_DGRAM) as claim:
        for index in range(_MOST_INDICES):
            try:
                claim.bind(f"\0{_NAME}-{index}" if LINUX else ("127.0.0.1", _FIRST_PORT + index))
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):  # Windows reserves some.
                    raise
            else:
                yield index
                return
    raise RunError(f"{_MOST_INDICES:,} environments on this host hold an env_index. End some.")
