"""Putting episodes into the order in which they began.

The first episodes to end are the short ones, so their mean says little about the policy. An episode
is therefore held back until all those that began before it have ended too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...protocol.wire.messages import Unroll
from ...protocol.wire.unroll import BEGAN, ENDED, INFO, LENGTH, LONG_EPISODE_STEPS

MOST_HELD = 1 << 16
_MOST_MILESTONES = 1024
_GROUP, _CURRENT, _LOT = -3, -2, -1  # These columns follow the wire's own while an episode is held.


class Released(NamedTuple):
    episodes: np.ndarray
    """Rows of the table of episodes, in the order in which they began."""
    steps: np.ndarray
    """The run's steps at which each began."""
    current: np.ndarray
    """Whether each began after the latest change of the environments had reached its actor."""
    complete_steps: float
    """Every episode that began before the run had this many steps has now been released."""


@dataclass
class _Group:
    number: int
    changed: float
    """Its episodes that began after this mark saw the latest change of the environments."""
    heard: int = 0
    oldest: float = math.inf
    capped: float = -math.inf
    """Its episodes that began up to this mark were counted when they reached the cap."""


class Ledger:
    """It sees only batches that were trained on, so a deterministic run's scores repeat."""

    def __init__(self, max_lag: int, info_keys: int, steps: int, longest: float = 0.0) -> None:
        self.longest = longest
        """The length of the longest episode that has ended, or 0 if none has."""
        self._patience = 4 * (max_lag + 1) + 4  # batches
        self._held = np.zeros((0, INFO + info_keys + 3))
        self._groups: dict[tuple[int, int], _Group] = {}
        self._batches = self._groups_met = 0
        self._serial: int | None = None
        self._first_steps = steps
        self._milestones: list[tuple[float, float]] = []  # Pairs of a mark and the run's steps.
        self._kept_share, self._thinned_until = 1.0, -math.inf
        self._rng = np.random.default_rng(steps)

    def __len__(self) -> int:
        return len(self._held)

    def expect_call(self, serial: int) -> None:
        """From now on, an episode is current only if its actor made this call before it began."""
        self._serial, self._held[:, _CURRENT] = serial, False
        for group in self._groups.values():
            group.changed = math.inf

    def add(self, reports: Sequence[tuple[Unroll, np.ndarray]], steps: int) -> Released:
        """Take in one batch's headers and tables, with which the run has reached `steps`."""
        self._batches += 1
        reports = sorted(reports, key=lambda report: report[0].ticket)
        self._note_milestone([header.ticket for header, _ in reports], steps)
        for _, table in reports:
            ended = table[table[:, ENDED] > 0, LENGTH]
            self.longest = max(self.longest, float(ended.max(initial=len(ended) > 0)))
        self._held = np.concatenate([self._held, *(self._entries(*x) for x in reports)])
        self._forget_silent_groups()
        marks, at_steps = np.array(self._milestones or [(0, steps)]).T
        frontier = min([marks[-1], *(group.oldest for group in self._groups.values())])
        due = self._held[:, BEGAN] < frontier
        out, self._held = self._held[due], self._held[~due]
        out = out[np.lexsort((out[:, _LOT], out[:, BEGAN]))]
        self._thin(frontier, marks[-1])
        del self._milestones[: max(0, int(np.searchsorted(marks, frontier)) - 1)]
        return Released(
            out[:, :_GROUP],
            np.interp(out[:, BEGAN], marks, at_steps),
            out[:, _CURRENT] > 0,
            float(np.interp(frontier, marks, at_steps)),
        )

    def _note_milestone(self, tickets: list[int], steps: int) -> None:
        if tickets and not self._milestones:
            self._milestones.append((tickets[0], self._first_steps))
        if tickets and tickets[-1] + 1 > self._milestones[-1][0]:
            self._milestones.append((tickets[-1] + 1, steps))
        if len(self._milestones) > _MOST_MILESTONES:
            del self._milestones[1:-1:2]

    def _entries(self, header: Unroll, table: np.ndarray) -> np.ndarray:
        """The rows of one unroll that count, with the columns that holding them needs."""
        if (group := self._groups.get((header.actor, header.group))) is None:
            self._groups_met += 1
            group = _Group(self._groups_met, -math.inf if self._serial is None else math.inf)
            self._groups[header.actor, header.group] = group
        if self._serial is not None and header.called >= self._serial:
            group.changed = min(group.changed, header.ticket)
        table = table[table[:, BEGAN] > group.capped]
        began, still_open = table[:, BEGAN], table[:, ENDED] <= 0
        # Until some episode has ended, nothing says how long an episode should be.
        cap = max(LONG_EPISODE_STEPS, 2 * self.longest) if self.longest else math.inf
        group.capped = began[still_open & (table[:, LENGTH] >= cap)].max(initial=group.capped)
        waited_for = still_open & (began > group.capped)
        oldest = math.inf if header.oldest is None else header.oldest
        group.heard, group.oldest = self._batches, began[waited_for].min(initial=oldest)

        lots = self._rng.random(len(table))
        entries = np.c_[table, np.full(len(table), group.number), began > group.changed, lots]
        return entries[~waited_for & ((lots < self._kept_share) | (began > self._thinned_until))]

    def _forget_silent_groups(self) -> None:
        """Drop the episodes that a lost group ended while an older one was still open.

        They are shorter than typical ones, and would bias the scores.
        """
        for key, group in list(self._groups.items()):
            if self._batches - group.heard >= self._patience:
                own = self._held[:, _GROUP] == group.number
                self._held = self._held[~(own & (self._held[:, BEGAN] >= group.oldest))]
                del self._groups[key]

    def _thin(self, frontier: float, now: float) -> None:
        """Keep a random share of too many episodes, and the same share of those still open."""
        if frontier > self._thinned_until:
            self._kept_share = 1.0
        if len(self._held) > MOST_HELD:
            while np.count_nonzero(self._held[:, _LOT] < self._kept_share) > MOST_HELD // 2:
                self._kept_share /= 2
            self._held = self._held[self._held[:, _LOT] < self._kept_share]
            self._thinned_until = now
