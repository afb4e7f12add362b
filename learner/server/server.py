"""The thread that receives, decodes, batches and publishes while the learner trains.

It alone touches the hosts, their actors and the credits. Other threads send it requests.
"""

import contextlib
import dataclasses
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch

from ...config.resolved import Settings
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire import messages
from ...protocol.wire.addresses import Address
from ...protocol.wire.keys import Key
from ...protocol.wire.sockets import Listener, Waker, wait
from ..data.batch import Batch, Stager
from ..progress import Progress
from .intake import Intake
from .placement import Placement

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


@dataclass(frozen=True)
class Snapshot:
    counts: dict[str, int]
    """dropped_steps, invalid_steps, bad_messages and actor_restarts."""
    hosts: list[HostView]
    reproducible: bool


class Server:
    """The learner's source of batches and sink for weights."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        device: torch.device,
        progress: Progress,
        cpu_share: float,
        weights_bytes: int = 0,
        **layout: Any,
    ) -> None:
        """`layout` has the keywords of `Placement`."""
        placement = Placement(settings, cpu_share, progress.resumes, **layout)
        self._intake = intake = Intake(settings, spaces, placement, progress.version, weights_bytes)
        intake.totals.update(progress.counts)
        intake.calls = messages.Calls(tuple(progress.calls))
        self._stagers = [Stager(x, settings.batch_unrolls, device) for x in intake.layouts]
        self._staged_for = settings
        rows = settings.envs_per_actor or min(settings.env_capacity, max(settings.envs, 4))
        self._largest_frame = max(layout.largest_frame(rows) for layout in intake.layouts)
        self._listeners: dict[Listener, bool] = {}  # The value says whether it is the local one.
        # `step` stages no batch beyond the next, so this holds two at most.
        self._ready: queue.SimpleQueue[list[Batch] | BaseException] = queue.SimpleQueue()
        # Likewise it holds two versions at most, and a request that its sender waits for.
        self._requests: deque[Callable[[], None]] = deque()
        self._waker = Waker()
        self._thread = threading.Thread(target=self._serve, name="pronk-server", daemon=True)
        self._device, self._closing = device, False
        self._next_tick = 0.0
        self._steps_left = settings.steps
        self._spend(progress.steps)

    def bind_private(self, path: str) -> None:
        self._new_listener(local=True).bind_private(path)

    def listen(self, address: Address, key: Key) -> Address:
        return self._new_listener(local=False).listen(address, key)

    def start(self) -> None:
        self._thread.start()

    def publish(self, version: int, block: Callable[[], bytes]) -> None:
        self._request(lambda: self._intake.publish(version, block()))

    def take(self, timeout_seconds: float) -> list[Batch]:
        """The next batch. Raises whatever ended the server's thread."""
        try:
            item = self._ready.get(timeout=timeout_seconds)
        except queue.Empty:
            return []
        if isinstance(item, BaseException):
            raise item
        return item

    def snapshot(self) -> Snapshot:
        answer: Future[Snapshot] = Future()
        self._request(lambda: answer.set_result(self._snapshot()))
        while self._thread.is_alive():
            with contextlib.suppress(TimeoutError):
                return answer.result(_TICK_SECONDS)
        return self._snapshot()  # Without the thread, nothing else can touch the state.

    def want_actors(self, wanted: Mapping[str, int], cpu_share: float) -> None:
        """Change the number of actors on the hosts named."""
        self._request(lambda: self._intake.want_actors(wanted, cpu_share))

    def call_envs(self, calls: Sequence[messages.Call]) -> None:
        """These are the last calls of each method so far."""
        message = messages.Calls(tuple(calls))
        self._request(lambda: self._intake.call_envs(message))

    def share_snapshots(self, blocks: dict[int, bytes]) -> None:
        self._request(lambda: setattr(self._intake.publisher, "snapshots", blocks))

    def close(self, *, finished: bool) -> None:
        """Tell pools to exit if the run is finished. Otherwise they wait for it to be resumed."""
        self._closing = True
        self._waker.wake()
        if self._thread.is_alive():
            self._thread.join(10)
        hosts = self._intake.hosts.values()
        for host in hosts:
            self._intake.send(
                host, messages.Stop(0, "The run is over.") if finished else messages.Rejoin()
            )
        for listener, local in self._listeners.items():
            listener.close(linger_seconds=0.0 if local or not hosts else 2.0)
        self._waker.close()

    def step(self) -> None:
        intake = self._intake
        *readable, woken = wait([*self._listeners, self._waker.fileno()], _TICK_SECONDS)
        if woken:
            self._waker.clear()
        while self._requests:
            self._requests.popleft()()
        drained = True
        for (listener, local), waiting in zip(self._listeners.items(), readable, strict=True):
            for count, (peer, frames) in enumerate(listener.receive(64) if waiting else (), 1):
                intake.receive(listener, peer, frames, local=local)
                drained = count < 64
        now = time.monotonic()
        if now >= self._next_tick and (drained or now >= self._next_tick + 1):
            self._next_tick = now + _TICK_SECONDS
            intake.tick(now)
        credits = intake.credits
        while (index := credits.next_batch) <= intake.publisher.version + 1 and (
            parts := credits.take()
        ):
            batches = [
                dataclasses.replace(stager.stage(own, index), settings=self._staged_for)
                for policy, stager in enumerate(self._stagers)
                if (own := [part for part in parts if part.data.policy == policy])
            ]
            self._spend(sum(batch.steps for batch in batches))
            self._ready.put(batches)
        intake.hand_out_work(now)
        if (now_sized := intake.placement.settings).batch_unrolls != self._staged_for.batch_unrolls:
            rows, self._staged_for = now_sized.batch_unrolls, now_sized
            self._stagers = [Stager(x, rows, self._device) for x in intake.layouts]
            self._spend(0)

    def _spend(self, steps: int) -> None:
        if self._steps_left is not None:
            self._steps_left -= steps
            batches = self._steps_left / self._staged_for.batch_steps
            self._intake.credits.batches_left = math.ceil(batches)

    def _request(self, action: Callable[[], None]) -> None:
        self._requests.append(action)
        self._waker.wake()

    def _snapshot(self) -> Snapshot:
        intake = self._intake
        hosts = [
            HostView(
                host.name,
                host.hello.pool,
                host.local,
                host.hello.actors is None,
                host.hello.cores,
                host.wanted,
                len(host.actors),
                sum(actor.ready for actor in host.actors.values()),
                intake.placement.size,
                host.status,
                dict(host.totals),
            )
            for host in intake.hosts.values()
        ]
        return Snapshot(dict(intake.totals), hosts, intake.reproducible)

    def _new_listener(self, *, local: bool) -> Listener:
        # With this much headroom an oversize unroll is counted, instead of silently cutting a link.
        listener = Listener(2 * self._largest_frame + (1 << 20))
        self._listeners[listener] = local
        return listener

    def _serve(self) -> None:
        try:
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)  # Each thread starts on GPU 0.
            while not self._closing:
                self.step()
        except BaseException as error:
            with contextlib.suppress(queue.Empty):
                while True:
                    self._ready.get_nowait()
            self._ready.put(error)
