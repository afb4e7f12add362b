"""One host's pool: it runs the actors that the learner asks for, and carries their messages."""

import contextlib
import dataclasses
import logging
import secrets
import shutil
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...config.resolved import Settings
from ...config.resolving import stored_settings
from ...protocol.wire import messages
from ...protocol.wire.addresses import Address
from ...protocol.wire.keys import Key
from ...protocol.wire.sockets import Frame, Listener, wait
from ...system import RELEASE
from ...system.channel import Channel
from ...system.errors import ConfigError, ProtocolError, RunError, VersionError, scrubbed
from ...system.machine import free_memory, private_folder, usable_cores
from ..spec import ActorSpec
from ..weight_store import WeightStore
from .connection import LearnerConnection
from .supervisor import Supervisor

_TICK_SECONDS = 0.05
log = logging.getLogger("pronk")


@dataclass(frozen=True, kw_only=True)
class PoolOptions:
    target: Address | str
    """The learner's TCP address, or its private socket."""
    key: Key | None = None
    actors: int | None = None
    allow: frozenset[str] | None = frozenset()
    """The user's modules that may be imported. None is for a pool that the learner started."""
    wait_seconds: float | None = None
    log_dir: Path | None = None


class Pool:
    def __init__(self, options: PoolOptions, parent: Channel | None = None) -> None:
        self._options = options
        self._id = secrets.token_hex(8)
        self._cleanup = contextlib.ExitStack()
        self._folder = private_folder(needed_bytes=32 << 20)
        self._cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self._on_disk = Path(tempfile.mkdtemp(prefix="pronk-"))  # for weights too large for memory
        self._cleanup.callback(shutil.rmtree, self._on_disk, ignore_errors=True)
        self._supervisor = Supervisor([self._folder, self._on_disk], parent)
        self._cleanup.callback(self._supervisor.close)
        self._store = WeightStore(self._room_for(0))
        self._actors = Listener(largest_frame=1 << 40)
        self._cleanup.callback(self._actors.close)
        self._actors.bind_private(str(self._folder / "actors"))
        self._connection = LearnerConnection(options.target, options.key, options.wait_seconds)
        self._cleanup.callback(self._connection.close, linger_seconds=0.5)
        self._run: tuple[Settings, messages.Welcome] | None = None
        self._incarnation = ""
        self._calls = messages.Calls(())
        self._failed: set[int] = set()
        self._amounts: Counter[str] = Counter()
        self._actor_memory = 0
        self._next_beat = self._next_check = 0.0
        self._finished = False

    def run(self, stopped: Callable[[], bool]) -> None:
        """Serve until the learner finishes or `stopped()`. Raises if either side fails."""
        reason = "was stopped"
        with self._cleanup:
            try:
                self._introduce()
                while not self._finished and not stopped():
                    self.step()
            except (ConfigError, RunError) as error:
                reason = f"gave up: {error}"
                raise
            finally:
                self._tell(messages.Leave(reason))

    def step(self) -> None:
        client = self._connection.client
        wait([self._actors, *([client] if client else [])], _TICK_SECONDS)
        for peer, frames in self._actors.receive(most=4096):
            self._from_actor(peer, frames)
        for frames in list(client.receive()) if client else ():
            try:
                self._from_learner(frames)
            except VersionError as error:
                raise ConfigError(
                    f"The learner runs {error.theirs}, but this pool runs pronk {RELEASE}. "
                    "Install the same pronk on both hosts."
                ) from None
            except ProtocolError as error:
                log.warning("Dropped a message from the learner: %s.", error)
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _TICK_SECONDS
            self._check()

    def _check(self) -> None:
        for failure in self._supervisor.failures():
            self._fail(failure)
        if self._connection.needs_new_dial():
            self._connection.dial()
            self._introduce()
        if self._run and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + messages.BEAT_SECONDS
            memory = self._actor_memory, self._supervisor.shared_memory(), free_memory()
            self._tell(messages.Status(dict(self._amounts), *memory))
            self._amounts.clear()
            self._supervisor.trim_logs()

    def _introduce(self) -> None:
        """Start afresh: end all actors, and say Hello."""
        for actor in list(self._supervisor.actors):
            self._supervisor.stop(actor)
        self._run, self._incarnation = None, ""
        self._failed.clear()
        host, offer = socket.gethostname(), self._options.actors
        self._tell(messages.Hello(self._id, host, usable_cores(), offer, free_memory()))

    def _from_learner(self, frames: list[bytes]) -> None:
        message, incarnation = messages.decode(frames[0])
        self._connection.heard()
        match message:
            case messages.Stop(status=0):
                log.info("%s", message.reason)
                self._finished = True
            case messages.Stop():
                raise (ConfigError if message.status == 2 else RunError)(message.reason)
            case messages.Welcome():
                self._join(message, incarnation)
            case messages.Rejoin() if self._run:
                self._introduce()
            case _ if not self._run or incarnation != self._incarnation:
                pass
            case messages.Roster():
                self._match_roster(message, *self._run)
            case messages.Calls():
                self._calls = message
                for process in self._supervisor.actors.values():
                    self._pass_on_calls(process.peer)
            case messages.Weights() if len(frames) == 2:
                if self._store.add_chunk(message, frames[1], _kept_versions(self._run[0])):
                    self._tell(messages.GotWeights(message.version))
            case messages.Credit() if process := self._supervisor.actors.get(message.actor):
                if process.peer:
                    self._actors.send(process.peer, frames)
            case _:
                pass

    def _join(self, welcome: messages.Welcome, incarnation: str) -> None:
        settings = stored_settings(welcome.settings)
        allow = self._options.allow
        modules = dataclasses.replace(settings, imitate=None).user_modules  # Pools give no lesson.
        if settings.opponent and ":" in settings.opponent:
            modules.add(settings.opponent.partition(":")[0])  # It is imported even if malformed.
        if allow is not None and (refused := sorted(modules - allow)):
            raise ConfigError(
                f"The learner asks this pool to import {', '.join(refused)}, which runs code. "
                f"If you trust it, add {' '.join(f'--allow {name}' for name in refused)}."
            )
        _ = settings.environment  # This refuses a variable that is not set on this host.
        self._store.discard()
        self._store = WeightStore(
            self._room_for(
                (_kept_versions(settings) + 3 + messages.MOST_SNAPSHOTS * settings.self_play)
                * welcome.weights_bytes
            )
        )
        self._run, self._incarnation = (settings, welcome), incarnation
        self._calls = messages.Calls(())
        log.info("Joined the learner at %s for %s.", self._options.target, settings.env_name)

    def _room_for(self, size: int) -> Path:
        """A new folder for weights."""
        for folder in self._folder, self._on_disk:
            if shutil.disk_usage(folder).free >= size:
                return Path(tempfile.mkdtemp(prefix="weights-", dir=folder))
        raise ConfigError(
            f"The weights need {size / 1e6:,.0f} MB, and neither {self._folder.parent} nor "
            f"{self._on_disk.parent} has that free. Set TMPDIR to a folder with room."
        )

    def _match_roster(
        self, roster: messages.Roster, settings: Settings, welcome: messages.Welcome
    ) -> None:
        wanted = {assignment.actor: assignment for assignment in roster.actors}
        if self._options.actors is not None and len(wanted) > self._options.actors:
            raise ProtocolError("the roster has more actors than this pool offered")
        self._failed &= wanted.keys()
        for actor in self._supervisor.actors.keys() - wanted.keys():
            self._supervisor.stop(actor)
        local = isinstance(self._options.target, str)
        for actor in sorted(wanted.keys() - self._supervisor.actors.keys() - self._failed):
            log_file = (self._options.log_dir or self._folder) / f"actor-{actor}.log"
            self._supervisor.start(
                ActorSpec(
                    wanted[actor],
                    settings,
                    welcome.spaces,
                    self._incarnation,
                    str(self._folder / "actors"),
                    self._store.folder,
                    log_file,
                    yields_cores=local,
                    calls=self._calls.calls,
                )
            )
        log.info("Actors at work here: %d.", len(wanted))

    def _from_actor(self, peer: bytes, frames: list[bytes]) -> None:
        try:
            message, incarnation = messages.decode(frames[0])
        except ProtocolError:
            return self._forward(frames)  # The learner counts it, and renews the credit.
        if incarnation != self._incarnation:
            return
        if isinstance(message, messages.Notice):
            self._forward(frames)
        elif process := self._supervisor.actors.get(getattr(message, "actor", -1)):
            process.heard = time.monotonic()
            if isinstance(message, messages.Failure):
                self._fail(message)
            elif isinstance(message, messages.Work):
                for key in message.amounts.keys() & set(messages.WORK_KEYS):
                    self._amounts[key] += message.amounts[key]  # pyright: ignore[reportArgumentType]
                self._actor_memory = message.memory or self._actor_memory
            else:
                if process.peer is None:
                    self._pass_on_calls(peer)  # Some may have come while it was being built.
                process.peer = peer
                self._forward(frames)

    def _pass_on_calls(self, peer: bytes | None) -> None:
        if peer and self._calls.calls:
            self._actors.send(peer, [messages.encode(self._calls, self._incarnation)])

    def _fail(self, failure: messages.Failure) -> None:
        """The learner answers with a replacement that has a fresh seed, or with Stop."""
        self._supervisor.stop(failure.actor)
        self._failed.add(failure.actor)
        if not failure.bad_input:
            log.warning("Actor %d %s.", failure.actor, failure.what.rstrip("."))
        # The learner cannot hide the value of a variable that only this host knows.
        what, detail = scrubbed(failure.what), scrubbed(failure.detail)
        self._tell(msgspec.structs.replace(failure, what=what, detail=detail))

    def _tell(self, message: messages.Message) -> None:
        self._forward([messages.encode(message, self._incarnation)])

    def _forward(self, frames: list[bytes] | list[Frame]) -> None:
        if self._connection.client:
            self._connection.client.send(frames)


def _kept_versions(settings: Settings) -> int:
    """How many versions below the newest an actor may still be asked to use."""
    return settings.max_lag + 1 if settings.deterministic else 0
