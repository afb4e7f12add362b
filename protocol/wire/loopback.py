"""What stands in for a Unix socket off Linux: a file that names a loopback port and its key.

The file lies where the socket would, in a folder that only its user can enter. Any program on the
machine can dial the port, but only one that can read the file gets a message through.
"""

import os
import secrets
from pathlib import Path

from ...system.files import create_private
from ...system.platforms import LINUX
from .addresses import Address
from .keys import Key

ANY_LOOPBACK_PORT = Address("127.0.0.1", 0)


def fresh_key() -> Key:
    return Key(secrets.token_hex(32))


def announce(path: str, address: Address, key: Key) -> None:
    create_private(Path(path), f"{address} {key.secret}")


def announced(path: str) -> tuple[Address, Key]:
    address, secret = Path(path).read_text().split()
    return Address.parse(address), Key(secret)


def can_dial(path: str) -> bool:
    """A Unix socket may be dialled before anyone listens, but a port is not known until then."""
    return LINUX or os.path.exists(path)
