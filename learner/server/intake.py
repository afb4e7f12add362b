"""The learner's side of the protocol: what each message from a pool means. It has no thread."""

import itertools
import logging
import secrets
import time
from collections import Counter
from collections.abc import Mapping

from ...config.resolved import Settings
from ...policy.layouts import unroll_layouts
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire import messages
from ...protocol.wire.sockets import Frame, Listener
from ...system import RELEASE
from ...system.errors import (
    CallError,
    ConfigError,
    ProtocolError,
    RunError,
    VersionError,
    printable,
)
from ..data.batch import Delivery
from .credits import Credits
from .hosts import ActorState, Host
from .notices import Notices
from .ordered_credits import OrderedCredits
from .placement import Placement
from .publisher import Publisher
from .welcome import welcome

_GATHER_SECONDS = 3.0  # A deterministic run waits this long for more pools before placing groups.
log = logging.getLogger("pronk")


class Intake:
    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        placement: Placement,
        version: int,
        weights_bytes: int,
    ) -> None:
        self._settings, self._spaces, self.placement = settings, spaces, placement
        self.layouts = unroll_layouts(settings, spaces)
        self.credits = (OrderedCredits if settings.deterministic else Credits)(settings, version)
        self.publisher = Publisher(settings, self.send)
        self.hosts: dict[tuple[Listener, bytes], Host] = {}
        self.totals = Counter[str]()
        self.reproducible = settings.deterministic
        self._incarnation = secrets.token_hex(8)
        self._welcome = welcome(settings, spaces, weights_bytes)
        self.calls = messages.Calls(())
        self._notices = Notices()
        self._plan_at: float | None = None
        self._next_beat = 0.0

    def receive(self, listener: Listener, peer: bytes, frames: list[bytes], *, local: bool) -> None:
        """Act on one message. A bad one is counted, and changes nothing else."""
        host = self.hosts.get((listener, peer))
        answers = host.totals["answers"] if host else 0
        try:
            message, incarnation = messages.decode(frames[0])
            if isinstance(message, messages.Hello):
                self._greet(listener, peer, message, local)
            elif host is None:
                listener.send(peer, [messages.encode(messages.Rejoin())])
            elif incarnation == self._incarnation or isinstance(message, messages.Leave):
                host.heard = time.monotonic()
                host.totals["bytes_up"] += sum(map(len, frames))
                self._dispatch(host, message, frames[1:])
        except ProtocolError as error:
            self.totals["bad_messages"] += 1
            sender = host.name if host else "a pool that has not joined"
            self._notices.now_and_then("bad", f"Dropped a message from {sender}: {error}.")
            if host and len(frames) > 1 and answers == host.totals["answers"]:
                self._renew_credits(host)
            if isinstance(error, VersionError):
                reason = (
                    f"This pool runs {error.theirs}, but the learner runs pronk {RELEASE}. "
                    "Install the same pronk on both hosts."
                )
                listener.send(peer, [messages.encode(messages.Stop(2, reason))])

    def tick(self, now: float) -> None:
        """The periodic work. Read the sockets first, or live hosts seem silent."""
        self.credits.write_off_overdue(now)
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
            if width := self.placement.follow_width(list(self.hosts.values())):
                self._resize(width)
            for host, actors in self.placement.plan(list(self.hosts.values())).items():
                if actors.keys() != host.actors.keys():
                    self._set_actors(host, actors)
        for rows in self.credits.take_stale():
            steps = rows.data.rows.flags.size
            self.totals["dropped_steps"] += steps
            for host in self.hosts.values():
                host.totals["dropped_steps"] += steps * (host.name == rows.host)
        version = self.publisher.version
        for actor, credit in self.credits.grant(version, self.publisher.version_for, now):
            self.send(actor.host, credit)

    def publish(self, version: int, block: bytes) -> None:
        self.publisher.publish(version, block)
        for host in self.hosts.values():
            self.publisher.top_up(host)

    def want_actors(self, wanted: Mapping[str, int], cpu_share: float) -> None:
        self.placement.cpu_share = cpu_share
        for host in self.hosts.values():
            host.wanted = min(
                wanted.get(host.name, host.wanted), self.placement.most_for(host.hello)
            )
        self.replan()

    def call_envs(self, calls: messages.Calls) -> None:
        self.calls = calls
        for host in list(self.hosts.values()):
            self._pass_on_calls(host)

    def replan(self, delay_seconds: float = 0.0) -> None:
        self._plan_at = time.monotonic() + delay_seconds

    def send(self, host: Host, message: messages.Message, *frames: Frame) -> None:
        header = messages.encode(message, self._incarnation)
        host.totals["bytes_down"] += len(header) + sum(map(len, frames))
        if not host.listener.send(host.peer, [header, *frames]):
            host.heard = min(host.heard, time.monotonic() - messages.SILENCE_SECONDS)

    def _resize(self, width: int) -> None:
        assert isinstance(self.credits, Credits)
        before, now = self._settings, self.placement.settings
        self._settings, self.layouts = now, unroll_layouts(now, self._spaces)
        self.credits.resize(now)
        log.info(
            "The run %s to %s environments. A batch is now %s unrolls of %s steps.",
            "widens" if now.batch_unrolls > before.batch_unrolls else "narrows",
            *(f"{x:,}" for x in (width, now.batch_unrolls, now.unroll_steps)),
        )

    def _dispatch(self, host: Host, message: messages.Message, frames: list[bytes]) -> None:
        match message:
            case messages.Unroll():
                if actor := host.actors.get(message.actor):
                    self._accept(actor, message, frames)
                elif not 0 <= message.actor < self.placement.actors_made:
                    raise ProtocolError("an unroll is from an actor that never was")
            case messages.GotWeights():
                self.publisher.confirm(host, message.version)
            case messages.Status():
                for key in message.amounts.keys() & set(messages.WORK_KEYS):
                    host.totals[key] += max(0, message.amounts[key])
                host.status = message
            case messages.Ready():
                if (actor := host.actors.get(message.actor)) and not actor.ready:
                    actor.ready = True
                    self.credits.admit(actor)
            case messages.Notice():
                self._notices.once(printable(message.text[:500]))
            case messages.Failure():
                if actor := host.actors.get(message.actor):
                    self._replace(actor, message)
            case messages.Leave():
                self._drop(host, printable(message.reason[:2000].rstrip(".")))
            case _:
                raise ProtocolError(f"a pool may not send {type(message).__name__}")

    def _greet(self, listener: Listener, peer: bytes, hello: messages.Hello, local: bool) -> None:
        if not (0 < hello.cores < 1e5 and (hello.actors is None or hello.actors >= 0)):
            raise ProtocolError("a Hello offers a negative number of actors or cores")
        for host in list(self.hosts.values()):
            same_link = (host.listener, host.peer) == (listener, peer)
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
        wanted = self.placement.first_guess(hello, local) if hello.actors is None else hello.actors
        wanted = min(wanted, self.placement.most_for(hello))
        host = Host(listener, peer, hello, name, local, time.monotonic(), wanted)
        self.hosts[listener, peer] = host
        self.send(host, self._welcome)
        if not local:
            log.info("Host %s joined with %g cores.", name, hello.cores)
        gather = self._settings.deterministic and self._settings.has_remote_pools
        self.replan(_GATHER_SECONDS if gather else 0.0)
        self._pass_on_calls(host)

    def _pass_on_calls(self, host: Host) -> None:
        if self.calls.calls:
            self.send(host, self.calls)

    def _accept(self, actor: ActorState, unroll: messages.Unroll, frames: list[bytes]) -> None:
        host = actor.host
        if not actor.credits or actor.credits[0].ticket != unroll.ticket:
            if unroll.ticket in actor.voided:
                self.totals["dropped_steps"] += actor.envs * self._settings.unroll_steps
                return
            raise ProtocolError("an unroll answers no open credit")
        host.totals["answers"] += 1
        rows, steps = None, actor.credits[0].steps or self._settings.unroll_steps
        if unroll.group_envs != actor.present_envs:
            actor.present_envs = max(0, unroll.group_envs)
            self.replan()
        try:
            if steps != self._settings.unroll_steps:
                self.totals["dropped_steps"] += steps * min(max(0, unroll.envs), actor.envs)
                return
            if not actor.credits[0].version <= unroll.version <= host.sent:
                raise ProtocolError("an unroll names a version that its credit does not allow")
            if not 0 <= unroll.policy < len(self.layouts):
                raise ProtocolError("an unroll names a policy that the run does not have")
            if not all(map(self._settings.info.asked_as, unroll.info)):
                raise ProtocolError("an unroll reports info that was not asked for")
            data = self.layouts[unroll.policy].decode(unroll, frames, actor.envs)
            rows = Delivery(data, unroll.version, host.name, unroll)
        finally:
            self.credits.settle(actor, rows, min(unroll.newest, host.sent), time.monotonic())
        host.failures_in_a_row = 0
        host.totals["delivered_steps"] += unroll.envs * self._settings.unroll_steps
        if unroll.invalid_steps:
            self.totals["invalid_steps"] += unroll.invalid_steps
            self._notices.now_and_then(
                "invalid",
                "The environment gave a NaN or infinite reward or observation in "
                f"{self.totals['invalid_steps']:,} steps so far. Its last finite numbers stand in.",
            )

    def _renew_credits(self, host: Host) -> None:
        """An unroll matched no credit, so none of its host's credits can be counted on."""
        for actor in host.actors.values():
            if actor.ready:
                self.credits.dismiss(actor)
                actor.voided.extend(credit.ticket for credit in actor.credits)
                actor.credits.clear()
                actor.overdue = False
                self.credits.admit(actor)
        self._lose_determinism(f"An unroll from {host.name} was lost")

    def _replace(self, actor: ActorState, failure: messages.Failure) -> None:
        host = actor.host
        host.failures_in_a_row += 1
        who = f"Actor {actor.id}" + ("" if host.local else f" on {host.name}")
        what = printable(failure.what.rstrip("."))
        detail = f"{printable(failure.detail.rstrip())}\n" if failure.detail else ""
        limit = 2 * len(host.actors) + (8 if host.totals["delivered_steps"] else 1)
        if failure.method:
            self._give_up(host, CallError(f"{what}.", failure.method))
        elif failure.bad_input:
            self._give_up(host, ConfigError(f"{what}."))
        elif host.failures_in_a_row >= limit:
            self._give_up(
                host,
                RunError(
                    f"{detail}{who} {what}.\n{limit} actors in a row failed before finishing an "
                    "unroll, so no more are started. Fix the environment; "
                    "pronk check tries it alone."
                ),
            )
        else:
            self.totals["actor_restarts"] += 1
            shown = detail if self._notices.is_new(detail[-300:]) else ""
            log.warning("%s%s %s. It is replaced, with a fresh seed.", shown, who, what)
            self._lose_determinism(f"{who} was lost with its environments")
            self._set_actors(
                host, {id: other for id, other in host.actors.items() if other is not actor}
            )
            self.replan()

    def _give_up(self, host: Host, error: ConfigError | RunError) -> None:
        """Send a host away. If nobody else works, and it is not just set up wrongly, fail too."""
        bad_input = isinstance(error, ConfigError)
        others = any(other.wanted for other in self.hosts.values() if other is not host)
        if not host.local and not isinstance(error, CallError):
            self.send(host, messages.Stop(2 if bad_input else 1, str(error)))
        if host.local or isinstance(error, CallError) or not (others or bad_input):
            raise error
        self._drop(host, f"was sent away: {str(error).rstrip('.')}")

    def _drop(self, host: Host, why: str) -> None:
        del self.hosts[host.listener, host.peer]
        log.warning("%s %s.", "The local pool" if host.local else f"Host {host.name}", why)
        if any(actor.ready for actor in host.actors.values()):
            self._lose_determinism(f"Host {host.name} was lost with its environments")
        self._set_actors(host, {})
        self.replan()

    def _set_actors(self, host: Host, actors: dict[int, ActorState]) -> None:
        for actor in host.actors.values():
            if actor.ready and actor.id not in actors:
                self.credits.dismiss(actor)
        host.actors = actors
        self.send(host, messages.Roster(tuple(actor.assignment for actor in actors.values())))

    def _lose_determinism(self, why: str) -> None:
        if self.reproducible:
            self.reproducible = False
            log.warning("%s, so this run is no longer reproducible.", why)
