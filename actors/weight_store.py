"""Weights shared by one host's actors, as files in memory."""

import mmap
import os
from pathlib import Path

import numpy as np

from ..protocol.wire.messages import Weights
from ..system.errors import ProtocolError
from ..system.files import WriteError

_SNAPSHOT = "snapshot-"


class WeightStore:
    """The pool writes each version once; any number of actors map it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: list[int] = []
        self._expected = 0

    def add_chunk(self, chunk: Weights, data: bytes, keep: int) -> bool:
        """True once a version to act with is whole. The `keep` below it stay available."""
        draft, link = self.folder / "draft", self.folder / "link"
        if chunk.offset not in (0, self._expected) or chunk.offset + len(data) > chunk.total:
            raise ProtocolError("a chunk of weights is out of order")
        self._expected = chunk.offset + len(data)
        try:
            with open(draft, "ab" if chunk.offset else "wb") as file:
                file.write(data)
            if self._expected < chunk.total:
                return False
            if chunk.snapshots:
                os.replace(draft, self.folder / f"{_SNAPSHOT}{chunk.version}")
                for version in set(self.snapshots()) - set(chunk.snapshots):
                    (self.folder / f"{_SNAPSHOT}{version}").unlink()
                return False
            os.replace(draft, self.folder / str(chunk.version))
            self._kept = sorted({*self._kept, chunk.version})
            link.symlink_to(str(self._kept[-1]))
            os.replace(link, self.folder / "newest")
        except OSError as error:
            raise WriteError(draft, error) from None
        while self._kept[0] < self._kept[-1] - keep:
            (self.folder / str(self._kept.pop(0))).unlink()
        return True

    def clear(self) -> None:
        """Forget everything: a resumed learner may count from a lower version."""
        for path in self.folder.iterdir():
            path.unlink()
        self._kept = []

    def newest(self) -> int:
        return int(os.readlink(self.folder / "newest"))

    def snapshots(self) -> list[int]:
        """The versions that are here as opponents, oldest first."""
        paths = self.folder.glob(f"{_SNAPSHOT}*")
        return sorted(int(path.name.removeprefix(_SNAPSHOT)) for path in paths)

    def read(self, version: int, *, snapshot: bool = False) -> np.ndarray | None:
        """The version's bytes, or None if it has just been replaced."""
        try:
            with open(self.folder / f"{_SNAPSHOT if snapshot else ''}{version}", "rb") as file:
                return np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)
        except FileNotFoundError:
            return None
