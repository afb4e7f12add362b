"""The address at which simulators dial in. It greets each, and holds it until it is taken."""

import contextlib
import hmac
import ipaddress
import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator

from ...config.setting import SOCKET
from ...protocol.wire.addresses import Address
from ...system.errors import ConfigError
from ..envs.group import Departed
from .envs import Greeting, Scene, Simulator, environment_of
from .link import MOST_FIRST_LINE_BYTES, Link

TOKEN_VARIABLE = "PRONK_TOKEN"
MOST_CONNECTIONS = 512
WAIT_SECONDS = 600.0
"""For this long, pronk waits while no simulator is connected."""
_FROZEN = 10.0  # seconds
_SHORTEST_TOKEN, _MOST_FAULTS_TOLD = 16, 20
_OPEN: dict[str, "Port"] = {}
log = logging.getLogger("pronk.dialling")


def port_of(name: str) -> "Port":
    """A process opens each address once, so that what checks a connection can also train on it."""
    if name not in _OPEN:
        _OPEN[name] = Port(Address.parse(name.removeprefix(SOCKET)))
    return _OPEN[name]


@contextlib.contextmanager
def closing_ports() -> Iterator[None]:
    """Hang up afterwards, wherever a port was opened meanwhile."""
    before = set(_OPEN)
    try:
        yield
    finally:
        for name in _OPEN.keys() - before:
            _OPEN.pop(name).close()


class Port:
    def __init__(self, address: Address) -> None:
        self.address, self._token = address, os.environ.get(TOKEN_VARIABLE, "").strip()
        self._server = self._listen()
        self._links: set[Link] = set()
        self._greeted: queue.SimpleQueue[Simulator | Scene] = queue.SimpleQueue()
        self._held: Simulator | Scene | None = None
        self._faults: set[str] = set()
        self.tell: Callable[[str], object] = log.warning
        """How the user hears why a simulator was sent away."""
        threading.Thread(target=self._accept, daemon=True).start()

    def report(self, link: Link) -> None:
        """Tell of the link's fault, if it is a new one."""
        if link.fault and link.fault not in self._faults and len(self._faults) < _MOST_FAULTS_TOLD:
            self._faults.add(link.fault)
            self.tell(f"A simulator was sent away. {link.fault}")

    def held(self) -> Simulator | Scene:
        """The same simulator on each call, for as long as it stays."""
        if not (self._held and not self._held.link.ended):
            log.info("Waiting for a simulator to connect to %s.", self.address)
            self._held = self.take(WAIT_SECONDS)
        if self._held is None:
            raise self.nobody_came()
        self._held.link.patience_seconds = WAIT_SECONDS
        return self._held

    def take(self, seconds: float) -> Simulator | Scene | None:
        """The next simulator, if one comes in that time. One that is held comes first."""
        held, self._held = self._held, None
        if held and not held.link.ended:
            return held
        with contextlib.suppress(queue.Empty):
            return self._greeted.get(timeout=seconds)

    def nobody_came(self) -> ConfigError:
        return ConfigError(
            f"No simulator has been connected to {self.address} for {WAIT_SECONDS / 60:g} minutes. "
            "Start one, and read any line with an error that it is sent."
        )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # Closing alone leaves `accept` waiting.
        self._server.close()
        for link in list(self._links):
            link.turn = None
            link.end()

    def _listen(self) -> socket.socket:
        if not ((found := self.address.resolved()) and self.address.port):
            raise ConfigError(f"No simulator could dial {self.address}. Use 127.0.0.1:7000, say.")
        host = found[0].host
        if not ipaddress.ip_address(host).is_loopback and len(self._token) < _SHORTEST_TOKEN:
            raise ConfigError(
                f"Other machines can reach {self.address}. Use 127.0.0.1, or set the variable "
                f"{TOKEN_VARIABLE} to {_SHORTEST_TOKEN} or more random characters, which each "
                "simulator then sends as its token."
            )
        family, deadline = socket.AF_INET6 if ":" in host else socket.AF_INET, time.monotonic() + 3
        while True:  # An actor that this one replaces may still be closing the address.
            try:
                place = host, self.address.port
                return socket.create_server(place, family=family, backlog=MOST_CONNECTIONS)
            except OSError as error:
                if time.monotonic() > deadline:
                    why = os.strerror(error.errno or 0)
                    raise ConfigError(
                        f"Cannot listen for simulators at {self.address}: {why}. Use another port."
                    ) from None
                time.sleep(0.1)

    def _accept(self) -> None:
        while self._server.fileno() >= 0:
            try:
                self._admit(self._server.accept()[0])
            except OSError:
                time.sleep(0.05)  # The process may have no descriptor free for now.

    def _admit(self, connection: socket.socket) -> None:
        link = Link(connection, lambda: self._links.discard(link))
        if len(self._links) >= MOST_CONNECTIONS and not self._make_room():
            link.end(f"{MOST_CONNECTIONS} simulators are connected, which is the most.")
        else:
            self._links.add(link)
            threading.Thread(target=self._greet, args=[link], daemon=True).start()

    def _make_room(self) -> bool:
        """Frozen simulators must not keep others out. Callers that have not been admitted, and
        may lack the token, must not be able to push a slow one out."""
        playing = [link for link in list(self._links) if link.turn]
        if len(playing) <= MOST_CONNECTIONS // 2:
            return False
        if (quietest := min(playing, key=lambda x: x.asked)).asked > time.monotonic() - _FROZEN:
            return False
        self._links.discard(quietest)
        quietest.displace(f"No line came within {_FROZEN:g} s, and another needed its place.")
        return True

    def _greet(self, link: Link) -> None:
        try:
            greeting = link.read(Greeting, MOST_FIRST_LINE_BYTES)
            if self._token and not hmac.compare_digest(
                greeting.token.encode(), self._token.encode()
            ):
                raise link.end(f"The first line needs the token that is in {TOKEN_VARIABLE}.")
            self._greeted.put(environment_of(link, greeting))
        except Departed:
            self.report(link)
