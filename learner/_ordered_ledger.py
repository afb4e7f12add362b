"""Credits for a deterministic run, in which only the placement of the work may vary.

Unroll number j comes from group j mod G, takes a fixed place in a fixed batch k, and is made with
version k - max_lag. A ticket is that number.
"""

from ..protocol._config import Config, batch_unrolls
from ..protocol._messages import Credit
from ._batch import Rows
from ._hosts import Seat
from ._ledger import VersionFor


def fixed_groups(config: Config) -> tuple[int, int]:
    """How many groups a deterministic run has, and their size. Only the settings decide."""
    width = batch_unrolls(config)
    size = config.envs_per_actor or max(
        size for size in range(1, max(1, config.envs // 4) + 1) if width % size == 0
    )
    return max(1, config.envs // size), size


class OrderedLedger:
    def __init__(self, config: Config, version: int) -> None:
        self.next_batch = self._first_version = version
        self._max_lag = config.max_lag
        self._groups, size = fixed_groups(config)
        self._per_batch = batch_unrolls(config) // size
        self._issued = version * self._per_batch
        self._ungranted: list[int] = []
        self._owners: dict[int, Seat] = {}
        self._arrived: dict[int, Rows] = {}

    def admit(self, seat: Seat) -> None:
        self._owners |= {group.id: seat for group in seat.assignment.groups}

    def dismiss(self, seat: Seat) -> None:
        for group in seat.assignment.groups:
            del self._owners[group.id]
        self._ungranted = sorted(self._ungranted + [credit.ticket for credit in seat.credits])

    def grant(self, version: int, version_for: VersionFor, now: float) -> list[tuple[Seat, Credit]]:
        limit = (version + self._max_lag + 1) * self._per_batch
        waiting, self._ungranted = [*self._ungranted, *range(self._issued, limit)], []
        self._issued = limit
        granted = []
        for ticket in waiting:
            if (seat := self._owners.get(ticket % self._groups)) is None:
                self._ungranted.append(ticket)
                continue
            needed = max(self._first_version, ticket // self._per_batch - self._max_lag)
            version_for(seat.host, needed)
            seat.credits.append(Credit(seat.id, ticket % self._groups, ticket, needed))
            granted.append((seat, seat.credits[-1]))
        return granted

    def settle(self, seat: Seat, rows: Rows | None, newest: int, now: float) -> None:
        credit = seat.credits.popleft()
        if rows and len(rows) == seat.envs and rows.version == credit.version:
            self._arrived[credit.ticket] = rows
        else:
            self._ungranted = sorted([*self._ungranted, credit.ticket])

    def write_off_overdue(self, now: float) -> None:
        """Every unroll is waited for."""

    def take(self) -> list[Rows] | None:
        first = self.next_batch * self._per_batch
        tickets = range(first, first + self._per_batch)
        if not all(ticket in self._arrived for ticket in tickets):
            return None
        self.next_batch += 1
        return [self._arrived.pop(ticket) for ticket in tickets]

    def take_stale(self) -> list[Rows]:
        return []
