"""Credits for a deterministic run, in which only the placement of the work may vary.

Unroll number j comes from group j mod G, takes a fixed place in a fixed batch k, and is made with
version k - max_lag. A ticket is that number.
"""

import math

from ...config.resolved import Settings
from ...protocol.wire.messages import Credit
from ..data.batch import Delivery
from .credits import VersionFor
from .hosts import ActorState


def fixed_groups(settings: Settings) -> tuple[int, int]:
    """How many groups a deterministic run has, and their size. Only the settings decide."""
    width = settings.batch_unrolls
    size = settings.envs_per_actor or max(
        size for size in range(1, max(1, settings.envs // 4) + 1) if width % size == 0
    )
    return max(1, settings.envs // size), size


class OrderedCredits:
    def __init__(self, settings: Settings, version: int) -> None:
        self.next_batch = self._first_version = version
        self._max_lag = settings.max_lag
        self._groups, size = fixed_groups(settings)
        self._per_batch = settings.batch_unrolls // size
        self._issued = version * self._per_batch
        self.batches_left = math.inf
        self._ungranted: list[int] = []
        self._owners: dict[int, ActorState] = {}
        self._arrived: dict[int, Delivery] = {}

    def admit(self, actor: ActorState) -> None:
        self._owners |= {group.id: actor for group in actor.assignment.groups}

    def dismiss(self, actor: ActorState) -> None:
        for group in actor.assignment.groups:
            del self._owners[group.id]
        self._ungranted = sorted(self._ungranted + [credit.ticket for credit in actor.credits])

    def grant(
        self, version: int, version_for: VersionFor, now: float
    ) -> list[tuple[ActorState, Credit]]:
        batches = int(min(version + self._max_lag + 1, self.next_batch + self.batches_left))
        limit = max(self._issued, batches * self._per_batch)
        waiting, self._ungranted = [*self._ungranted, *range(self._issued, limit)], []
        self._issued = limit
        granted = []
        for ticket in waiting:
            if (actor := self._owners.get(ticket % self._groups)) is None:
                self._ungranted.append(ticket)
                continue
            needed = max(self._first_version, ticket // self._per_batch - self._max_lag)
            version_for(actor.host, needed)
            actor.credits.append(Credit(actor.id, ticket % self._groups, ticket, needed))
            granted.append((actor, actor.credits[-1]))
        return granted

    def settle(self, actor: ActorState, rows: Delivery | None, newest: int, now: float) -> None:
        credit = actor.credits.popleft()
        if rows and len(rows) == actor.envs and rows.version == credit.version:
            self._arrived[credit.ticket] = rows
        else:
            self._ungranted = sorted([*self._ungranted, credit.ticket])

    def write_off_overdue(self, now: float) -> None:
        """Every unroll is waited for."""

    def take(self) -> list[Delivery] | None:
        first = self.next_batch * self._per_batch
        tickets = range(first, first + self._per_batch)
        if not all(ticket in self._arrived for ticket in tickets):
            return None
        self.next_batch += 1
        return [self._arrived.pop(ticket) for ticket in tickets]

    def take_stale(self) -> list[Delivery]:
        return []
