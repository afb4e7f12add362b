"""Weights shared by one host's actors, as files in memory."""

import contextlib
import mmap
import os
import shutil
from pathlib import Path

import numpy as np

from ..protocol.wire.messages import Weights
from ..system.errors import ProtocolError, RunError
from ..system.files import WriteError, replace

_SNAPSHOT = "snapshot-"
# Listing the folder is tried this often, since a listing may miss both a version that is being
# added and the one that it replaces.
_LISTINGS = 100


class WeightStore:
    """The pool writes each version once; any number of actors map it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: list[int] = []
        self._obsolete: list[Path] = []
        self._expected = 0

    def add_chunk(self, chunk: Weights, data: bytes, keep: int) -> bool:
        """True once a version to act with is whole. The `keep` below it stay available."""
        draft = self.folder / "draft"
        if chunk.offset not in (0, self._expected) or chunk.offset + len(data) > chunk.total:
            raise ProtocolError("a chunk of weights is out of order")
        self._expected = chunk.offset + len(data)
        try:
            with open(draft, "ab" if chunk.offset else "wb") as file:
                file.write(data)
            if self._expected < chunk.total:
                return False
            replace(draft, self._path(chunk.version, snapshot=bool(chunk.snapshots)))
        except OSError as error:
            raise WriteError(draft, error) from None
        if chunk.snapshots:
            retired = set(self.snapshots()) - set(chunk.snapshots)
            self._obsolete += [self._path(version, snapshot=True) for version in retired]
        else:
            self._kept = sorted({*self._kept, chunk.version})
            while self._kept[0] < self._kept[-1] - keep:
                self._obsolete.append(self._path(self._kept.pop(0)))
        self._obsolete = [path for path in self._obsolete if not _removed(path)]
        return not chunk.snapshots

    def discard(self) -> None:
        """A resumed learner may count from a lower version, so it gets a new folder."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def newest(self) -> int:
        for _ in range(_LISTINGS):
            if versions := [int(name) for name in os.listdir(self.folder) if name.isdigit()]:
                return max(versions)
        raise RunError("The weights are missing from this host.")

    def snapshots(self) -> list[int]:
        """The versions that are here as opponents, oldest first."""
        paths = self.folder.glob(f"{_SNAPSHOT}*")
        return sorted(int(path.name.removeprefix(_SNAPSHOT)) for path in paths)

    def read(self, version: int, *, snapshot: bool = False) -> np.ndarray | None:
        """The version's bytes, or None if it has just been replaced."""
        try:
            with open(self._path(version, snapshot=snapshot), "rb") as file:
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (FileNotFoundError, PermissionError):  # Windows refuses one that is being removed.
            return None

    def _path(self, version: int, *, snapshot: bool = False) -> Path:
        return self.folder / f"{_SNAPSHOT if snapshot else ''}{version}"


def _removed(path: Path) -> bool:
    """Windows will not remove a file while an actor has it mapped, so that is tried again later."""
    with contextlib.suppress(PermissionError):
        path.unlink(missing_ok=True)
        return True
    return False
