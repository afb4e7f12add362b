"""The account's own key, which seals runs and tells hidden values apart."""

import contextlib
import hmac
import secrets
from pathlib import Path

from ..system.files import create_private

KEY_FILE = "~/.pronk/seal-key"
"""This is not the pools' key, since that one is copied to other hosts."""
_KEY_BYTES = 32


def account_key(*, create: bool = False) -> bytes:
    """The key, or nothing if it cannot be read."""
    with contextlib.suppress(OSError, RuntimeError, ValueError):  # There may be no home folder.
        path = Path(KEY_FILE).expanduser()
        if create and not path.exists():
            create_private(path, f"{secrets.token_hex(_KEY_BYTES)}\n")
        if len(key := bytes.fromhex(path.read_text())) == _KEY_BYTES:
            return key
    return b""


def keyed_digest(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(errors="replace"), "sha256")[:16].hex()
