"""A lock on a folder, which the system releases however its holder ends."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

try:
    import fcntl
except ImportError:
    fcntl = None

LOCK_FILE = ".lock"


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[bool]:
    """Yields False if another process holds it, and True on a file system without locks.

    A lock file that a killed process has left behind is not locked.
    """
    with (_flock if fcntl else _windows_lock)(folder / LOCK_FILE) as taken:
        yield taken


@contextlib.contextmanager
def _flock(path: Path) -> Iterator[bool]:
    """NFS passes on a lock only for a file that is open for writing."""
    assert fcntl
    with contextlib.ExitStack() as held:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file since it was opened here.
            if taken := os.path.samestat(os.fstat(descriptor), os.stat(path)):
                held.callback(path.unlink, missing_ok=True)
        except OSError as error:
            taken = not isinstance(error, BlockingIOError | FileNotFoundError)
        yield taken


@contextlib.contextmanager
def _windows_lock(path: Path) -> Iterator[bool]:
    import filelock

    lock, taken = filelock.FileLock(path, timeout=0), True
    try:
        lock.acquire()
    except OSError as error:
        taken = not isinstance(error, filelock.Timeout)
    try:
        yield taken
    finally:
        if lock.is_locked:
            lock.release()
            with contextlib.suppress(OSError):  # Windows refuses if the next holder has it open.
                path.unlink()
