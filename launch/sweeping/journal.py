"""Mending Optuna's journal after a full disk or a crash has torn one of its lines."""

import json
from pathlib import Path

from ...system.files import write_atomically

_START = b'{"op_code"'


def mend_journal(path: Path) -> None:
    """Keep only whole records. Optuna would append the next one to a torn line, and fail on it."""
    if not path.is_file():
        return
    data = path.read_bytes()
    *lines, _torn = data.split(b"\n")
    if (mended := b"".join(map(_whole_record, lines))) != data:
        write_atomically(path, mended)


def _whole_record(line: bytes) -> bytes:
    """Where two are glued together, the sweep went on without the first, so the last counts."""
    record = line[max(0, line.rfind(_START)) :]
    try:
        json.loads(record)
    except ValueError:
        return b""
    return record + b"\n"
