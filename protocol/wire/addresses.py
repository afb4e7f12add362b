"""HOST:PORT as people write it."""

import re
import socket
from dataclasses import dataclass
from typing import Any

from ...system.errors import ConfigError

_WILDCARDS = ("*", "0.0.0.0", "::", "")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        match = re.fullmatch(
            r"(?:tcp://)?(?:\[([0-9a-fA-F:.]+(?:%\w+)?)\]|([\w.*-]*)):(\d{1,5})", text, re.ASCII
        )
        if not match or int(match[3]) > 65535:
            raise ConfigError(
                f"{text!r} is not HOST:PORT. Write, for example, gpu-box:7700, 0.0.0.0:7700 "
                "or [::1]:7700."
            )
        return Address(match[1] or match[2], int(match[3]))

    def resolved(self) -> list["Address"]:
        """The numeric addresses behind the host's name, IPv4 first. Empty if there are none."""
        if self.host in ("*", ""):
            return [Address("0.0.0.0", self.port)]
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return []
        places: list[Any] = [entry[4] for entry in sorted(found, key=lambda entry: entry[0])]
        numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV  # This keeps an IPv6 zone.
        hosts = dict.fromkeys(socket.getnameinfo(place, numeric)[0] for place in places)
        return [Address(host, self.port) for host in hosts]

    def for_others(self) -> "Address":
        """What a pool on another host dials to reach a learner that listens here."""
        return Address(socket.gethostname(), self.port) if self.host in _WILDCARDS else self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
