"""Reading text, and writing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import json
import os
from pathlib import Path

from ..errors import RunError

DRAFT_SUFFIX = ".draft"


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says."""
    return data.decode(json.detect_encoding(data), errors)


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}{DRAFT_SUFFIX}")
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
        if hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder, and has no need to.
            folder = os.open(path.parent, os.O_DIRECTORY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise write_failure(path, error) from None


def write_failure(path: Path, error: OSError) -> RunError:
    return RunError(
        f"Cannot write {path}: {error.strerror}. Files saved earlier are intact. "
        "Make room or fix the folder; pronk resume then continues a run."
    )
