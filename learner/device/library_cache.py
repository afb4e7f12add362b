"""Compiled libraries, kept for later runs in a folder that only their user can write to."""

import contextlib
import functools
import hashlib
import os
import platform
import shutil
import stat
import tempfile
import time
from pathlib import Path

import torch

from ...system.machine import cpu_features

FOLDER = "~/.pronk/compiled"
LIBRARY = "library.pyd" if os.name == "nt" else "library.so"
MOST_BYTES = 256 << 20
_CHECKSUM, _DRAFT = "sha256", "draft-"
_ABANDONED_SECONDS = 24 * 3600


class LibraryCache:
    """Each entry is a folder, which is renamed into place whole and holds its files' checksum."""

    def __init__(self) -> None:
        self.folder = Path(os.path.expanduser(FOLDER))

    def has_any(self, family: str) -> bool:
        """Whether an earlier run of this family left a library, so that recording is worthwhile."""
        try:
            return any(self.folder.glob(f"{_digest(family)}-*"))
        except OSError:
            return False

    def entry(self, family: str, program: str) -> Path:
        return self.folder / f"{_digest(family)}-{_digest(_maker(), program)}"

    def library(self, entry: Path) -> Path | None:
        """The entry's library, if that is whole. A damaged entry is removed."""
        try:
            if not entry.is_dir():
                return None
            self._require_private()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            if (entry / _CHECKSUM).read_bytes() == _checksum(entry):
                os.utime(entry)
                return entry / LIBRARY
        shutil.rmtree(entry, ignore_errors=True)
        return None

    def create(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._require_private()

    def new_draft(self) -> Path:
        """A folder to compile in, which its maker removes."""
        return Path(tempfile.mkdtemp(prefix=_DRAFT, dir=self.folder))

    def add(self, files: Path, entry: Path) -> None:
        """Move a folder of files into place, and remove the entries that have been idle longest."""
        (files / _CHECKSUM).write_bytes(_checksum(files))
        files.rename(entry)
        kept = 0
        for folder in sorted(self.folder.glob("*-*"), key=lambda x: -x.stat().st_mtime):
            if folder.name.startswith(_DRAFT):
                unwanted = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            else:
                kept += sum(file.stat().st_size for file in folder.iterdir())
                unwanted = kept > MOST_BYTES and folder != entry
            if unwanted:
                shutil.rmtree(folder, ignore_errors=True)

    def _require_private(self) -> None:
        """Refuse a folder that others can write to, since loading a library runs its code.

        On Windows, a home folder is private already.
        """
        found = self.folder.stat()
        if os.name == "posix" and (
            found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        ):
            raise PermissionError(f"others can write to {self.folder}")


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:24]


def _checksum(folder: Path) -> bytes:
    files = sorted(file for file in folder.iterdir() if file.name != _CHECKSUM)
    return hashlib.sha256(b"".join(x.name.encode() + x.read_bytes() for x in files)).digest()


@functools.cache
def _maker() -> str:
    """All that decides a library besides its program: torch, the processor and our translation."""
    # Numbers such as the clock rate vary, so they are left out.
    flags = sorted(word for word in cpu_features() if word[0].isalpha())
    system = platform.system(), platform.machine(), *platform.libc_ver()
    sources = (Path(__file__).with_name(x).read_text() for x in ("translation.py", "opaque.py"))
    capability = torch.backends.cpu.get_cpu_capability()
    return _digest(
        torch.__version__, torch.version.git_version, capability, *flags, *system, *sources
    )
