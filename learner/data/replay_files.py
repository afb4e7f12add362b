"""A long replay on disk. A save adds files for new rows, and removes those of forgotten ones."""

import contextlib
import json
import logging
import re
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from ...config.parsing import parse_setting
from ...config.references import same_but_for_secrets
from ...config.resolved import Settings
from ...config.storing import storable
from ...policy.weights import tensors_sha256
from ...protocol.spaces.spaces import Spaces
from ...system.files import DRAFT_SUFFIX, WriteError, write_atomically
from .transitions import LongReplay, replay_bytes

_FILE_BYTES = 1 << 26
_NAME = re.compile(r"part-(\d{1,18})-of-(\d{1,18})-rows\.safetensors")
_DESCRIBING = ("env", "env_kwargs", "wrappers", "train_wrappers", "frame_stack", "unroll_steps")
_IF_SET = ("goal_reward", "durations")
log = logging.getLogger("pronk")


def replay_folder(run: Path, policy: int) -> Path:
    return run / "replay" / str(policy)


class ReplayFiles:
    """Rows do not depend on each other, so any file can be done without. Nothing here raises.

    A file that does not fit the run stays where it is, and is used again once it fits.
    """

    def __init__(self, replay: LongReplay, settings: Settings, spaces: Spaces) -> None:
        self._replay, self._length = replay, settings.unroll_steps
        self._rows_each = max(1, _FILE_BYTES * replay.capacity // replay_bytes(settings, spaces))
        self._now = {name: getattr(settings, name) for name in _DESCRIBING}
        self._now |= {name: x for name in _IF_SET if (x := getattr(settings, name))}
        self._origin = {
            name: json.dumps(x, sort_keys=True) for name, x in storable(self._now).items()
        }
        self._set_aside: set[Path] = set()
        self._rows_saved, self._warned = 0, False

    def save(self, folder: Path) -> None:
        """What cannot be written now is tried again at the next save."""
        replay = self._replay
        try:
            folder.mkdir(parents=True, exist_ok=True)
            number = max((x for x, _, _ in _parts(folder)), default=0)
            while unsaved := min(replay.rows_added - self._rows_saved, len(replay)):
                count, number = min(unsaved, self._rows_each), number + 1
                table = replay.newest(count, unsaved - count)
                metadata = self._origin | {"sha256": tensors_sha256(table)}
                path = folder / f"part-{number}-of-{count}-rows.safetensors"
                write_atomically(path, safetensors.torch.save(table, metadata))
                self._rows_saved = replay.rows_added - (unsaved - count)
                self._remove_forgotten(folder)
        except (OSError, WriteError) as error:
            if not self._warned:
                cause = str(error).partition(". ")[0]
                log.warning("The replay is not saved, so a resumed run will refill it: %s.", cause)
            self._warned = True

    def load(self, folder: Path, expected_rows: int) -> None:
        """`expected_rows` is what the replay held at the checkpoint, and 0 for a new run."""
        replay, cause = self._replay, f"files are missing from {folder}"
        with contextlib.suppress(OSError):
            for draft in folder.glob(f".part-*{DRAFT_SUFFIX}"):
                draft.unlink()
        for _, _, path in _parts(folder):
            try:
                replay.append(self._read(path))
            except _UnfitError as error:
                cause = f"{error}. Those steps are set aside in {folder}"
                self._set_aside.add(path)
        self._rows_saved = replay.rows_added
        if len(replay) < (expected := min(expected_rows, replay.capacity)):
            log.warning(
                "The replay has %s of its %s steps, because %s. The run goes on, and refills it.",
                f"{len(replay) * self._length:,}",
                f"{expected * self._length:,}",
                cause,
            )

    def _read(self, path: Path) -> dict[str, Tensor]:
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                table = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            sound = metadata.get("sha256") == tensors_sha256(table)
        except (OSError, RuntimeError, ValueError, safetensors.SafetensorError):
            raise _UnfitError(f"{path} is damaged") from None
        if not sound or metadata.keys() - _IF_SET != {"sha256", *_DESCRIBING}:
            raise _UnfitError(f"{path} is damaged")
        changed = sorted(metadata.keys() ^ {"sha256", *self._origin})
        if changed := changed or [x for x in self._origin if not self._is_same(x, metadata[x])]:
            raise _UnfitError(f"{changed[0]} has changed")
        if not self._replay.fits(table):
            raise _UnfitError(f"{path} holds steps of another shape")
        return table

    def _is_same(self, name: str, stored: str) -> bool:
        with contextlib.suppress(ValueError):
            return same_but_for_secrets(
                name, parse_setting(name, json.loads(stored)), self._now[name]
            )
        return False

    def _remove_forgotten(self, folder: Path) -> None:
        newer_rows = 0
        for _, rows, path in reversed([x for x in _parts(folder) if x[2] not in self._set_aside]):
            if newer_rows >= self._replay.capacity:
                path.unlink()
            newer_rows += rows


class _UnfitError(Exception):
    """Its text says why a file cannot be used."""


def _parts(folder: Path) -> list[tuple[int, int, Path]]:
    """Each file's number, its count of rows and its path, oldest first."""
    named = ((_NAME.fullmatch(path.name), path) for path in folder.glob("part-*"))
    return sorted((int(x[1]), int(x[2]), path) for x, path in named if x and path.is_file())
