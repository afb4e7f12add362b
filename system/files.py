"""Reading text, and writing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import ConfigError, RunError
from .platforms import WINDOWS

DRAFT_SUFFIX = ".draft"
_HELD_SECONDS = 5.0


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says."""
    return data.decode(json.detect_encoding(data), errors)


def cell_text(cell: Any) -> Any:
    """A cell of a CSV file, in which a spreadsheet cannot take a name for a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+@\s-]", cell) else cell


def replace(source: Path, target: Path) -> None:
    _once_let_go(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    _once_let_go(lambda: path.unlink(missing_ok=True))


def _once_let_go(action: Callable[[], None]) -> None:
    """Windows will not move or remove a file while a reader or a virus scanner has it open."""
    deadline = time.monotonic() + _HELD_SECONDS
    while WINDOWS and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(0.01)
    action()


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    draft = path.with_name(f".{path.name}{DRAFT_SUFFIX}")
    try:
        draft.unlink(missing_ok=True)  # It could be a link to somewhere else.
        with open(draft, "xb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        replace(draft, path)
        if hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder, and has no need to.
            folder = os.open(path.parent, os.O_DIRECTORY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise WriteError(path, error) from None


@contextlib.contextmanager
def appending(path: Path) -> Iterator[Any]:
    try:
        with open(path, "ab") as file:
            yield file
    except OSError as error:
        raise WriteError(path, error) from None


def create_private(file: Path, text: str) -> None:
    """Make a file that only its owner can read, unless it exists.

    It is linked into place whole, since another process may be looking for it.
    """
    if file.exists():
        return
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as out:
            out.write(text)
        with contextlib.suppress(FileExistsError):
            os.link(draft, file)
    finally:
        draft.unlink(missing_ok=True)


class WriteError(RunError):
    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror}. Files saved earlier are intact. "
            "Make room or fix the folder; pronk resume then continues a run."
        )
        self.errno, self._arguments = error.errno, (path, error)

    def __reduce__(self) -> tuple[type, tuple[Path, OSError]]:
        return WriteError, self._arguments


def check_output(path: Path) -> None:
    """Refuse a file that a user names for a result, if it cannot be written or holds a policy."""
    if path.exists() and not path.is_file():
        raise ConfigError(f"Cannot write {path}: it is a folder, a pipe or a device. Name a file.")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise ConfigError(f"Cannot write {path}: its folder does not exist.")
    if ".safetensors" in (path.suffix, target.suffix) and path.exists():
        raise ConfigError(f"{path} is a checkpoint, and is not written over. Name another file.")


def write_output(path: Path, data: bytes) -> None:
    """Write a file that a user named. Unlike a link in a run's folder, theirs is followed."""
    write_atomically(Path(os.path.realpath(path)), data)
