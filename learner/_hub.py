"""The thread that receives, decodes, batches and publishes while the learner trains."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch

from ..protocol import _messages as messages
from ..protocol._addresses import Address
from ..protocol._config import Config, batch_unrolls, env_capacity
from ..protocol._keys import Key
from ..protocol._sockets import Doorbell, Server, wait
from ._batch import Batch, Stager
from ._intake import Intake

_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class HostView:
    """A host at one moment."""

    name: str
    pool: str
    local: bool
    automatic: bool
    cores: float
    wanted: int
    actors: int
    ready: int
    envs_per_actor: int
    status: messages.Status
    totals: dict[str, float]


class Hub:
    def __init__(self, config: Config, intake: Intake, device: torch.device) -> None:
        self._intake = intake
        self._stager = Stager(intake.layout, batch_unrolls(config), device)
        self._largest_frame = intake.layout.largest_frame(
            config.envs_per_actor or min(env_capacity(config), max(config.envs, 4))
        )
        self._servers: dict[Server, bool] = {}  # to whether it is the local one
        # `step` stages no batch beyond the next, so this holds two at most.
        self._ready: queue.SimpleQueue[Batch | BaseException] = queue.SimpleQueue()
        self._published: deque[tuple[int, Callable[[], bytes]]] = deque()  # likewise
        self._bell = Doorbell()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="pronk-hub", daemon=True)
        self._closing = False
        self._next_tick = 0.0

    def bind_private(self, path: str) -> None:
        self._new_server(local=True).bind_private(path)

    def listen(self, address: Address, key: Key) -> Address:
        return self._new_server(local=False).listen(address, key)

    def start(self) -> None:
        self._thread.start()

    def publish(self, version: int, block: Callable[[], bytes]) -> None:
        """`block` is called on the hub's thread."""
        self._published.append((version, block))
        self._bell.ring()

    def take(self, timeout_seconds: float) -> Batch | None:
        """The next batch. Raises whatever ended the hub's thread."""
        try:
            item = self._ready.get(timeout=timeout_seconds)
        except queue.Empty:
            return None
        if isinstance(item, BaseException):
            raise item
        return item

    def view(self) -> tuple[dict[str, float], list[HostView]]:
        """The run's counters, and the hosts."""
        with self._lock:
            return dict(self._intake.totals), [
                HostView(
                    host.name, host.hello.pool, host.local, host.hello.actors is None,
                    host.hello.cores, host.wanted, len(host.seats),
                    sum(seat.ready for seat in host.seats.values()), self._intake.roster.size,
                    host.status, dict(host.totals),
                )
                for host in self._intake.hosts.values()
            ]  # fmt: skip

    @property
    def reproducible(self) -> bool:
        return self._intake.reproducible

    def want_actors(self, wanted: Mapping[str, int], cpu_share: float) -> None:
        """Change the number of actors on the hosts named."""
        with self._lock:
            self._intake.roster.cpu_share = cpu_share
            for host in self._intake.hosts.values():
                host.wanted = wanted.get(host.name, host.wanted)
            self._intake.replan()

    def close(self, *, finished: bool) -> None:
        """Tell pools to exit if the run is finished. Otherwise they wait for it to be resumed."""
        self._closing = True
        self._bell.ring()
        if self._thread.is_alive():
            self._thread.join(10)
        hosts = self._intake.hosts.values()
        for host in hosts:
            self._intake.send(
                host, messages.Stop(0, "The run is over.") if finished else messages.Rejoin()
            )
        for server, local in self._servers.items():
            server.close(linger_seconds=0.0 if local or not hosts else 2.0)
        self._bell.close()

    def step(self) -> None:
        intake = self._intake
        *readable, rung = wait([*self._servers, self._bell.fileno()], _TICK_SECONDS)
        if rung:
            self._bell.clear()
        with self._lock:
            while self._published:
                version, block = self._published.popleft()
                intake.publisher.publish(version, block())
                for host in intake.hosts.values():
                    intake.publisher.top_up(host)
            drained = True
            for (server, local), waiting in zip(self._servers.items(), readable, strict=True):
                for count, (peer, frames) in enumerate(server.receive(64) if waiting else (), 1):
                    intake.receive(server, peer, frames, local=local)
                    drained = count < 64
            now = time.monotonic()
            if now >= self._next_tick and (drained or now >= self._next_tick + 1):
                self._next_tick = now + _TICK_SECONDS
                intake.tick(now)
            for index, parts in self._due_batches():
                self._ready.put(self._stager.stage(parts, index))
            intake.hand_out_work(now)

    def _due_batches(self) -> Iterator[tuple[int, list]]:
        ledger = self._intake.ledger
        while (index := ledger.next_batch) <= self._intake.publisher.version + 1:
            if (parts := ledger.take()) is None:
                return
            yield index, parts

    def _new_server(self, *, local: bool) -> Server:
        # With this much headroom an oversize unroll is counted, instead of silently cutting a link.
        server = Server(2 * self._largest_frame + (1 << 20))
        self._servers[server] = local
        return server

    def _serve(self) -> None:
        try:
            while not self._closing:
                self.step()
        except BaseException as error:
            with contextlib.suppress(queue.Empty):
                while True:
                    self._ready.get_nowait()
            self._ready.put(error)
