"""One seat's transitions, gathered into rows."""

from typing import NamedTuple

import numpy as np

from ...protocol.wire.unroll import TRUNCATED, Rows, UnrollLayout
from .players import Moves
from .seats import Outcome, Seat


class Row(NamedTuple):
    arrays: Rows[np.ndarray]
    """Each array has a first axis of length 1."""
    finals: list[list[np.ndarray]]


class RowBuffer:
    """A transition runs from a seat's move to its next turn, or to the end of its episode.

    The row goes on with the seat's next episode, so it holds no filler.
    """

    def __init__(self, layout: UnrollLayout) -> None:
        self._layout, self._moved = layout, False
        self._begin()

    def add_move(self, seat: Seat, moves: Moves, index: int, log_prob: float) -> None:
        rows, t = self._row.arrays, self._length
        if not t:
            rows.state[0] = moves.states[index]
        for record, leaf in zip(rows.observations, seat.observation, strict=True):
            record[0, t] = leaf
        if moves.masks is not None:
            rows.masks[0, t] = moves.masks[index]
        rows.discrete[0, t], rows.continuous[0, t] = moves.discrete[index], moves.continuous[index]
        rows.log_probs[0, t] = log_prob
        self._moved = True

    def add_outcome(self, outcome: Outcome) -> Row | None:
        """Return the row if this outcome completes it. An outcome without a move is ignored."""
        if not self._moved:
            return None
        row, t = self._row, self._length
        row.arrays.rewards[0, t] = outcome.reward
        row.arrays.flags[0, t], row.arrays.measures[0, t] = outcome.flags, outcome.measures
        if outcome.flags & TRUNCATED:
            row.finals.append(outcome.observation)
        self._length, self._moved = t + 1, False
        if self._length < self._layout.steps:
            return None
        for record, leaf in zip(row.arrays.observations, outcome.observation, strict=True):
            record[0, -1] = leaf
        self._begin()
        return row

    def _begin(self) -> None:
        self._row, self._length = Row(self._layout.allocate(1).rows, []), 0
