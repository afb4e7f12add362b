"""The learner's side of the protocol: what each message from a pool means. It has no thread."""

import itertools
import logging
import secrets
import time
from collections import Counter

from ..protocol import _messages as messages
from ..protocol._config import Config, given, has_remote_pools
from ..protocol._errors import ConfigError, ProtocolError, RunError, VersionError
from ..protocol._sockets import Frame, Server
from ..protocol._spaces import Spaces
from ..protocol._unroll import UnrollLayout
from ._batch import Rows
from ._hosts import Host, Seat
from ._ledger import Ledger
from ._ordered_ledger import OrderedLedger
from ._publisher import Publisher
from ._roster import Roster
from ._teller import Teller

_GATHER_SECONDS = 3.0  # A deterministic run waits this long for more pools before placing groups.
_MOST_ACTORS = 4096
log = logging.getLogger("pronk")


class Intake:
    def __init__(self, config: Config, spaces: Spaces, roster: Roster, version: int) -> None:
        self._config, self.roster = config, roster
        self.layout = UnrollLayout(config, spaces)
        self.ledger = (OrderedLedger if config.deterministic else Ledger)(config, version)
        self.publisher = Publisher(config, self.send)
        self.hosts: dict[tuple[Server, bytes], Host] = {}
        self.totals = Counter[str]()
        self.reproducible = config.deterministic
        self._incarnation = secrets.token_hex(8)
        private = dict.fromkeys(("run_dir", "init_from", "key_file", "wandb")) | {"device": "auto"}
        self._welcome = messages.Welcome(given(config) | private, spaces)
        size = len(messages.encode(self._welcome, self._incarnation))
        if size > messages.MAX_HEADER_BYTES:
            raise ConfigError(
                f"The settings and spaces take {size:,} bytes, but actors accept "
                f"{messages.MAX_HEADER_BYTES:,}. "
                "Put a file's name in env_kwargs instead of its data."
            )
        self._teller = Teller()
        self._plan_at: float | None = None
        self._next_beat = 0.0

    def receive(self, server: Server, peer: bytes, frames: list[bytes], *, local: bool) -> None:
        """Act on one message. A bad one is counted, and changes nothing else."""
        host = self.hosts.get((server, peer))
        try:
            message, incarnation = messages.decode(frames[0])
            if isinstance(message, messages.Hello):
                self._greet(server, peer, message, local)
            elif host is None:
                server.send(peer, [messages.encode(messages.Rejoin())])
            elif incarnation == self._incarnation or isinstance(message, messages.Leave):
                host.heard = time.monotonic()
                host.totals["bytes_up"] += sum(map(len, frames))
                self._dispatch(host, message, frames[1:])
        except ProtocolError as error:
            self.totals["bad_messages"] += 1
            sender = host.name if host else "a pool that has not joined"
            self._teller.now_and_then("bad", f"Dropped a message from {sender}: {error}.")
            if isinstance(error, VersionError):
                reason = (
                    f"This pool speaks protocol {error.theirs}, but the learner speaks "
                    f"{messages.PROTOCOL_VERSION}. Install the same pronk on both hosts."
                )
                server.send(peer, [messages.encode(messages.Stop(2, reason))])

    def tick(self, now: float) -> None:
        """The periodic work. Read the sockets first, or live hosts seem silent."""
        self.ledger.write_off_overdue(now)
        if now >= self._next_beat:
            self._next_beat = now + messages.BEAT_SECONDS
            for host in list(self.hosts.values()):
                if now - host.heard > messages.SILENCE_SECONDS:
                    self._drop(host, f"has been silent for {messages.SILENCE_SECONDS:g} s")
                else:
                    self.send(host, messages.Beat())

    def hand_out_work(self, now: float) -> None:
        if self._plan_at is not None and now >= self._plan_at:
            self._plan_at = None
            for host, seats in self.roster.plan(list(self.hosts.values())).items():
                if seats.keys() != host.seats.keys():
                    self._reseat(host, seats)
        for rows in self.ledger.take_stale():
            steps = len(rows) * self.layout.steps
            self.totals["dropped_steps"] += steps
            for host in self.hosts.values():
                host.totals["dropped_steps"] += steps * (host.name == rows.host)
        version = self.publisher.version
        for seat, credit in self.ledger.grant(version, self.publisher.version_for, now):
            self.send(seat.host, credit)

    def replan(self, delay_seconds: float = 0.0) -> None:
        self._plan_at = time.monotonic() + delay_seconds

    def send(self, host: Host, message: messages.Message, *frames: Frame) -> None:
        header = messages.encode(message, self._incarnation)
        host.totals["bytes_down"] += len(header) + sum(map(len, frames))
        if not host.server.send(host.peer, [header, *frames]):
            host.heard = min(host.heard, time.monotonic() - messages.SILENCE_SECONDS)

    def _dispatch(self, host: Host, message: messages.Message, frames: list[bytes]) -> None:
        match message:
            case messages.Unroll():
                if seat := host.seats.get(message.actor):
                    self._accept(seat, message, frames)
            case messages.GotWeights():
                self.publisher.confirm(host, message.version)
            case messages.Status():
                for key in message.amounts.keys() & set(messages.WORK_KEYS):
                    host.totals[key] += max(0, message.amounts[key])
                host.status = message
            case messages.Ready():
                if (seat := host.seats.get(message.actor)) and not seat.ready:
                    seat.ready = True
                    self.ledger.admit(seat)
            case messages.Notice():
                self._teller.once(message.text[:500])
            case messages.Failure():
                if seat := host.seats.get(message.actor):
                    self._replace(seat, message)
            case messages.Leave():
                self._drop(host, message.reason[:2000].rstrip("."))
            case _:
                raise ProtocolError(f"a pool may not send {type(message).__name__}")

    def _greet(self, server: Server, peer: bytes, hello: messages.Hello, local: bool) -> None:
        if not (0 < hello.cores < 1e5 and (hello.actors is None or hello.actors >= 0)):
            raise ProtocolError("a Hello offers a negative number of actors or cores")
        for host in list(self.hosts.values()):
            same_link = (host.server, host.peer) == (server, peer)
            if same_link or host.hello.pool == hello.pool or (local and host.local):
                self._drop(host, "has reconnected")
        taken = {host.name for host in self.hosts.values()} | {"local"}
        label = "".join(filter(str.isprintable, hello.host[:60]))
        numbered = (f"{label}#{number}" for number in itertools.count(2))
        name = (
            "local"
            if local
            else next(n for n in itertools.chain([label], numbered) if n not in taken)
        )
        wanted = self.roster.first_guess(hello, local) if hello.actors is None else hello.actors
        host = Host(server, peer, hello, name, local, time.monotonic(), min(wanted, _MOST_ACTORS))
        self.hosts[server, peer] = host
        self.send(host, self._welcome)
        if not local:
            log.info("Host %s joined with %g cores.", name, hello.cores)
        gather = self._config.deterministic and has_remote_pools(self._config)
        self.replan(_GATHER_SECONDS if gather else 0.0)

    def _accept(self, seat: Seat, unroll: messages.Unroll, frames: list[bytes]) -> None:
        host = seat.host
        if not seat.credits or seat.credits[0].ticket != unroll.ticket:
            raise ProtocolError("an unroll answers no open credit")
        rows = None
        try:
            if not seat.credits[0].version <= unroll.version <= host.sent:
                raise ProtocolError("an unroll names a version that its credit does not allow")
            arrays = self.layout.decode(unroll, frames, seat.envs)
            info = {key: unroll.info[key] for key in self._config.log_info if key in unroll.info}
            rows = Rows(arrays, unroll.version, host.name, info)
        finally:
            self.ledger.settle(seat, rows, min(unroll.newest, host.sent), time.monotonic())
        host.failures_in_a_row = 0
        host.totals["delivered_steps"] += unroll.envs * self.layout.steps
        if unroll.invalid_steps:
            self.totals["invalid_steps"] += unroll.invalid_steps
            self._teller.now_and_then(
                "invalid",
                "The environment gave a NaN or infinite reward or observation. The unrolls that "
                f"held one were dropped: {self.totals['invalid_steps']:,} steps so far.",
            )

    def _replace(self, seat: Seat, failure: messages.Failure) -> None:
        host = seat.host
        host.failures_in_a_row += 1
        who = f"Actor {seat.id}" + ("" if host.local else f" on {host.name}")
        what = failure.what.rstrip(".")
        detail = f"{failure.detail.rstrip()}\n" if failure.detail else ""
        limit = 2 * len(host.seats) + (8 if host.totals["delivered_steps"] else 1)
        if failure.bad_input:
            self._give_up(host, ConfigError(failure.what))
        elif host.failures_in_a_row >= limit:
            self._give_up(host, RunError(
                f"{detail}{who} {what}.\n{limit} actors in a row failed before finishing an "
                "unroll, so no more are started. Fix the environment; pronk check tries it alone."
            ))  # fmt: skip
        else:
            self.totals["actor_restarts"] += 1
            shown = detail if self._teller.is_new(detail[-300:]) else ""
            log.warning("%s%s %s. It is replaced, with a fresh seed.", shown, who, what)
            self._lose_determinism(f"{who} was lost")
            self._reseat(host, {id: other for id, other in host.seats.items() if other is not seat})
            self.replan()

    def _give_up(self, host: Host, error: ConfigError | RunError) -> None:
        """Send a host away. If nobody else works, and it is not just set up wrongly, fail too."""
        bad_input = isinstance(error, ConfigError)
        others = any(other.wanted for other in self.hosts.values() if other is not host)
        if not host.local:
            self.send(host, messages.Stop(2 if bad_input else 1, str(error)))
        if host.local or not (others or bad_input):
            raise error
        self._drop(host, f"was sent away: {str(error).rstrip('.')}")

    def _drop(self, host: Host, why: str) -> None:
        del self.hosts[host.server, host.peer]
        log.warning("%s %s.", "The local pool" if host.local else f"Host {host.name}", why)
        if any(seat.ready for seat in host.seats.values()):
            self._lose_determinism(f"Host {host.name} was lost")
        self._reseat(host, {})
        self.replan()

    def _reseat(self, host: Host, seats: dict[int, Seat]) -> None:
        for seat in host.seats.values():
            if seat.ready and seat.id not in seats:
                self.ledger.dismiss(seat)
        host.seats = seats
        self.send(host, messages.Roster(tuple(seat.assignment for seat in seats.values())))

    def _lose_determinism(self, why: str) -> None:
        if self.reproducible:
            self.reproducible = False
            log.warning("%s with its environments, so this run is no longer reproducible.", why)
