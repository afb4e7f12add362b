"""The key file: one secret, from which both sides' CURVE key pairs are derived."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

from ...system.errors import ConfigError
from ...system.files import create_private, decode_text

DEFAULT_KEY_FILE = "~/.pronk/key"
_PREFIX = "pronk-key-1:"


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)

    def pair(self, role: str) -> tuple[bytes, bytes]:
        """The public and secret CURVE keys of the `learner` or of a `pool`."""
        secret = z85.encode(hashlib.sha256(f"{role}:{self.secret}".encode()).digest())
        return zmq.curve_public(secret), secret


def read_key(path: str) -> Key:
    try:
        text = decode_text(Path(path).expanduser().read_bytes(), "replace").strip()
    except OSError as error:
        raise ConfigError(
            f"Cannot read the key file {path}: {error.strerror}. The learner makes this file: "
            "copy it here and name it with --key-file."
        ) from None
    if not re.fullmatch(_PREFIX + "[0-9a-f]{64}", text):
        raise ConfigError(
            f"{path} is not a pronk key file. Copy the learner's again, "
            "or give the learner a path that does not exist yet."
        )
    return Key(text.removeprefix(_PREFIX))


def read_or_create_key(path: str) -> Key:
    try:
        create_private(Path(path).expanduser(), f"{_PREFIX}{secrets.token_hex(32)}\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot create the key file {path}: {error.strerror}. Choose another --key-file."
        ) from None
    return read_key(path)
