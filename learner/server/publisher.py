"""Sending weights to hosts: once per host and version, and on a slow link only the newest."""

import time
from collections.abc import Callable

from ...config.resolved import Settings
from ...protocol.wire.messages import WEIGHTS_CHUNK_BYTES, Weights
from .hosts import Host


class Publisher:
    def __init__(self, settings: Settings, send: Callable[..., None]) -> None:
        self._send, self._every_version = send, settings.deterministic
        self._kept = settings.max_lag + 1 if settings.deterministic else 1
        self._blocks: dict[int, bytes] = {}
        self.version = -1
        self.snapshots: dict[int, bytes] = {}
        """Opponents for self-play. A host gets at most one that it lacks with each version."""

    def publish(self, version: int, block: bytes) -> None:
        self._blocks[version], self.version = block, version
        for old in [old for old in self._blocks if old <= version - self._kept]:
            del self._blocks[old]

    def version_for(self, host: Host, version: int) -> int:
        """Bring a host up to `version` if its link is free. Return the newest it will have."""
        if self._every_version:
            for missing in [v for v in self._blocks if host.sent < v <= version]:
                self._transmit(host, missing)
        elif host.sent < version and not host.unconfirmed:
            self._transmit(host, version)
        return host.sent

    def top_up(self, host: Host) -> None:
        """A host with work under way gets new weights at once, for its actors' next unrolls."""
        if not self._every_version and any(actor.credits for actor in host.actors.values()):
            self.version_for(host, self.version)

    def confirm(self, host: Host, version: int) -> None:
        if (sent := host.unconfirmed.pop(version, None)) is not None:
            host.totals["transfers"] += 1
            host.totals["transfer_seconds"] += time.monotonic() - sent
            self.top_up(host)

    def _transmit(self, host: Host, version: int) -> None:
        self._send_chunks(host, version, self._blocks[version])
        host.sent, host.unconfirmed[version] = version, time.monotonic()
        if lacking := self.snapshots.keys() - host.snapshots:
            newest = max(lacking)
            self._send_chunks(host, newest, self.snapshots[newest], tuple(self.snapshots))
            host.snapshots = (host.snapshots & self.snapshots.keys()) | {newest}

    def _send_chunks(
        self, host: Host, version: int, block: bytes, snapshots: tuple[int, ...] = ()
    ) -> None:
        for offset in range(0, len(block), WEIGHTS_CHUNK_BYTES):
            chunk = memoryview(block)[offset : offset + WEIGHTS_CHUNK_BYTES]
            self._send(host, Weights(version, offset, len(block), snapshots), chunk)
