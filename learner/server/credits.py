"""Credits: who may start an unroll, and which rows make the next batch.

Batch k is trained on at version k, so a row made with version v is of use up to batch
v + max_lag. Every credit reserves a place in the stream of rows, and is given only if that
place lies early enough.
"""

import math
from collections import Counter
from collections.abc import Callable

from ...config.resolved import Settings
from ...protocol.wire.messages import Credit
from ..data.batch import Delivery
from .hosts import ActorState, Host

_PATIENCE = 3.0  # times the usual unroll
_LEAST_PATIENCE_SECONDS = 0.05
_SPARE_SHARE = 0.005  # of all rows, which may be dropped to line unrolls up with batches

VersionFor = Callable[[Host, int], int]
"""Send a host this version if its link is free, and return the newest it will have."""


class Credits:
    def __init__(self, settings: Settings, version: int) -> None:
        self.next_batch = version
        self._width, self._max_lag = settings.batch_unrolls, settings.max_lag
        self._steps = settings.unroll_steps
        self._queue: list[Delivery] = []
        self._stale: list[Delivery] = []
        self._queued = self._promised = self._at_work = self._tickets = 0
        self.batches_left = math.inf
        """How many more the budget needs. No step is taken for a later one."""
        self._spare_rows = 0.0
        self._usual_seconds: float | None = None
        # Actors by their number of credits, longest-waiting first. With a second credit, an actor
        # keeps working while its last unroll is in transit.
        self._holding: list[dict[ActorState, None]] = [{}, {}, {}]

    def resize(self, settings: Settings) -> None:
        """Make batches of another size from now on. Rows of another length are set aside."""
        if settings.unroll_steps != self._steps:
            self._stale, self._queue, self._queued = self._stale + self._queue, [], 0
        self._width, self._steps = settings.batch_unrolls, settings.unroll_steps
        self._spare_rows, self._usual_seconds = self._width, None

    def admit(self, actor: ActorState) -> None:
        self._holding[0][actor] = None
        self._at_work += actor.envs

    def dismiss(self, actor: ActorState) -> None:
        """Take back the credits of an actor that is gone."""
        del self._holding[len(actor.credits)][actor]
        self._at_work -= actor.envs
        self._spare_rows = self._width  # Its last rows may not suit the groups that follow.
        self._promised -= self._promise(actor)

    def grant(
        self, version: int, version_for: VersionFor, now: float
    ) -> list[tuple[ActorState, Credit]]:
        granted = []
        # One batch beyond what the actors can hold keeps both sides busy. More would only add lag.
        lead = min(self._max_lag, -(-self._at_work // self._width) + 1)
        for held in 0, 1:
            chosen = []
            for actor in self._holding[held]:
                if not self._fits(actor, version, lead):
                    break
                if actor.overdue:
                    continue
                theirs = version_for(actor.host, version)
                if self._fits(actor, theirs, self._max_lag):
                    self._promised += actor.envs
                    chosen.append((actor, theirs))
            for actor, theirs in chosen:
                if not held:
                    actor.version, actor.since = theirs, now
                self._tickets += 1
                credit = Credit(actor.id, actor.next_group(), self._tickets, theirs, self._steps)
                actor.credits.append(credit)
                self._holding[held + 1][actor] = self._holding[held].pop(actor)
                granted.append((actor, credit))
        return granted

    def settle(self, actor: ActorState, rows: Delivery | None, newest: int, now: float) -> None:
        """The actor's first credit is answered, with these rows or with nothing of use."""
        took = now - actor.since
        usual = took if self._usual_seconds is None else self._usual_seconds
        self._usual_seconds = usual + 0.1 * (took - usual)
        self._promised -= self._promise(actor)
        del self._holding[len(actor.credits)][actor]
        actor.credits.popleft()
        self._holding[len(actor.credits)][actor] = None
        actor.overdue, actor.since = False, now
        self._promised += self._promise(actor)
        if actor.credits:
            actor.version = max(actor.credits[0].version, newest)
        if rows:
            self._queue.append(rows)
            self._queued += len(rows)
            if len(rows) == actor.envs:  # Unrolls that keep varying in size cannot be lined up.
                self._spare_rows = min(self._width, self._spare_rows + _SPARE_SHARE * len(rows))
            self._set_stale_aside([rows])

    def write_off_overdue(self, now: float) -> None:
        """Stop counting on actors that take far longer than is usual, so that others fill in."""
        if self._usual_seconds is None:
            return
        limit = max(_PATIENCE * self._usual_seconds, _LEAST_PATIENCE_SECONDS)
        for actor in self._working():
            if now - actor.since > limit:
                self._promised -= self._promise(actor)
                actor.overdue = True

    def take(self) -> list[Delivery] | None:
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
        self._queued -= self._width
        if total > self._width:
            batch[-1], rest = batch[-1].split(len(batch[-1]) - (total - self._width))
            if rest := self._lined_up(rest):
                self._queue.insert(0, rest)
        self.next_batch += 1
        self._set_stale_aside(self._queue)
        return batch

    def take_stale(self) -> list[Delivery]:
        """Rows that became too old to train on, or were in the way."""
        stale, self._stale = self._stale, []
        return stale

    def _promise(self, actor: ActorState) -> int:
        return 0 if actor.overdue else actor.envs * len(actor.credits)

    def _working(self) -> list[ActorState]:
        return [actor for actors in self._holding[1:] for actor in actors if not actor.overdue]

    def _fits(self, actor: ActorState, version: int, lag: int) -> bool:
        """Whether its rows would land within that lag, or the learner is stuck without them."""
        ahead = self._queued + self._promised
        if ahead >= self.batches_left * self._width:
            return False
        room = (version + lag + 1 - self.next_batch) * self._width
        return ahead + actor.envs <= room or (ahead < self._width and self.next_batch <= version)

    def _lined_up(self, rest: Delivery) -> Delivery:
        """What to keep of an unroll that did not fit into its batch.

        After a dropped row or a change of group size, each batch would leave the same odd rows
        over. If the actors need that room, they would wait out every update from then on.
        """
        sizes = [actor.envs for actors in self._holding for actor in actors]
        odd = self._queued % math.gcd(self._width, *sizes)
        crowded = self._at_work + odd > self._max_lag * self._width
        if crowded and 0 < odd <= min(len(rest), self._spare_rows):
            rest, dropped = rest.split(len(rest) - odd)
            self._stale.append(dropped)
            self._queued -= odd
            self._spare_rows -= odd
        return rest

    def _would_strand(self, older_than: int) -> bool:
        """Whether older rows still under way would find no batch, were this one taken now."""
        coming = Counter[int]()
        for actor in self._working():
            if self.next_batch - self._max_lag <= actor.version < older_than:
                coming[actor.version] += actor.envs
        total = 0
        for version, rows in sorted(coming.items()):
            total += rows
            if total > (version + self._max_lag - self.next_batch) * self._width:
                return True
        return False

    def _set_stale_aside(self, candidates: list[Delivery]) -> None:
        for rows in [r for r in candidates if r.version + self._max_lag < self.next_batch]:
            self._queue.remove(rows)
            self._queued -= len(rows)
            self._stale.append(rows)
