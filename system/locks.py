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
    """Yields False if another process holds it, and True on a file system without locks."""
    with _folder_itself(folder) if fcntl else _file_lock(folder / LOCK_FILE) as taken:
        yield taken


@contextlib.contextmanager
def _folder_itself(folder: Path) -> Iterator[bool]:
    assert fcntl
    descriptor, taken = os.open(folder, os.O_RDONLY), True
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            taken = not isinstance(error, BlockingIOError)
        yield taken
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _file_lock(path: Path) -> Iterator[bool]:
    """Windows can lock only files. One that a killed process has left behind is not locked."""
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
