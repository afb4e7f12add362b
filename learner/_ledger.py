"""Credits: who may start an unroll, and which rows make the next batch.

Batch k is trained on at version k, so a row made with version v is of use up to batch
v + max_lag. Every credit reserves a place in the stream of rows, and is given only if that
place lies early enough.
"""

from collections import Counter
from collections.abc import Callable

from ..protocol._config import Config, batch_unrolls
from ..protocol._messages import Credit
from ._batch import Rows
from ._hosts import Host, Seat

_PATIENCE = 3.0  # times the usual unroll
_LEAST_PATIENCE_SECONDS = 0.05

VersionFor = Callable[[Host, int], int]
"""Send a host this version if its link is free, and return the newest it will have."""


class Ledger:
    def __init__(self, config: Config, version: int) -> None:
        self.next_batch = version
        self._width, self._max_lag = batch_unrolls(config), config.max_lag
        self._queue: list[Rows] = []
        self._stale: list[Rows] = []
        self._queued = self._promised = self._at_work = self._tickets = 0
        self._usual_seconds: float | None = None
        # Seats by their number of credits, longest-waiting first. A second credit hides the link.
        self._holding: list[dict[Seat, None]] = [{}, {}, {}]

    def admit(self, seat: Seat) -> None:
        self._holding[0][seat] = None
        self._at_work += seat.envs

    def dismiss(self, seat: Seat) -> None:
        """Take back the credits of an actor that is gone."""
        del self._holding[len(seat.credits)][seat]
        self._at_work -= seat.envs
        self._promised -= self._promise(seat)

    def grant(self, version: int, version_for: VersionFor, now: float) -> list[tuple[Seat, Credit]]:
        granted = []
        # One batch beyond what the actors can hold keeps both sides busy. More is only lag.
        lead = min(self._max_lag, -(-self._at_work // self._width) + 1)
        for held in 0, 1:
            chosen = []
            for seat in self._holding[held]:
                if not self._fits(seat, version + lead):
                    break
                if seat.overdue:
                    continue
                theirs = version_for(seat.host, version)
                if self._fits(seat, theirs + self._max_lag):
                    self._promised += seat.envs
                    chosen.append((seat, theirs))
            for seat, theirs in chosen:
                if not held:
                    seat.version, seat.since = theirs, now
                self._tickets += 1
                credit = Credit(seat.id, seat.assignment.groups[0].id, self._tickets, theirs)
                seat.credits.append(credit)
                self._holding[held + 1][seat] = self._holding[held].pop(seat)
                granted.append((seat, credit))
        return granted

    def settle(self, seat: Seat, rows: Rows | None, newest: int, now: float) -> None:
        """The seat's first credit is answered, with these rows or with nothing of use."""
        took = now - seat.since
        usual = took if self._usual_seconds is None else self._usual_seconds
        self._usual_seconds = usual + 0.1 * (took - usual)
        self._promised -= self._promise(seat)
        del self._holding[len(seat.credits)][seat]
        seat.credits.popleft()
        self._holding[len(seat.credits)][seat] = None
        seat.overdue, seat.since = False, now
        self._promised += self._promise(seat)
        if seat.credits:
            seat.version = max(seat.credits[0].version, newest)
        if rows:
            self._queue.append(rows)
            self._queued += len(rows)
            self._set_stale_aside([rows])

    def write_off_overdue(self, now: float) -> None:
        """Stop counting on actors that take far longer than is usual, so that others fill in."""
        if self._usual_seconds is None:
            return
        limit = max(_PATIENCE * self._usual_seconds, _LEAST_PATIENCE_SECONDS)
        for seat in self._working():
            if now - seat.since > limit:
                self._promised -= self._promise(seat)
                seat.overdue = True

    def take(self) -> list[Rows] | None:
        """The next batch, oldest rows first, once it is there."""
        if self._queued < self._width:
            return None
        self._queue.sort(key=lambda rows: rows.version)
        count, total = 0, 0
        while total < self._width:
            total, count = total + len(self._queue[count]), count + 1
        if self._would_strand(older_than=self._queue[count - 1].version):
            return None
        batch, self._queue = self._queue[:count], self._queue[count:]
        if total > self._width:
            batch[-1], rest = batch[-1].split(len(batch[-1]) - (total - self._width))
            self._queue.insert(0, rest)
        self._queued -= self._width
        self.next_batch += 1
        self._set_stale_aside(self._queue)
        return batch

    def take_stale(self) -> list[Rows]:
        """Rows that became too old to train on."""
        stale, self._stale = self._stale, []
        return stale

    def _promise(self, seat: Seat) -> int:
        return 0 if seat.overdue else seat.envs * len(seat.credits)

    def _working(self) -> list[Seat]:
        return [seat for seats in self._holding[1:] for seat in seats if not seat.overdue]

    def _fits(self, seat: Seat, last_batch: int) -> bool:
        """Whether the seat's rows would land by that batch, or the next batch needs them anyway."""
        ahead = self._queued + self._promised
        room = (last_batch + 1 - self.next_batch) * self._width
        return ahead + seat.envs <= room or ahead < min(self._width, room)

    def _would_strand(self, older_than: int) -> bool:
        """Whether older rows still under way would find no batch, were this one taken now."""
        coming = Counter[int]()
        for seat in self._working():
            if self.next_batch - self._max_lag <= seat.version < older_than:
                coming[seat.version] += seat.envs
        total = 0
        for version, rows in sorted(coming.items()):
            total += rows
            if total > (version + self._max_lag - self.next_batch) * self._width:
                return True
        return False

    def _set_stale_aside(self, candidates: list[Rows]) -> None:
        for rows in [r for r in candidates if r.version + self._max_lag < self.next_batch]:
            self._queue.remove(rows)
            self._queued -= len(rows)
            self._stale.append(rows)
