"""The unroll loop for several agents."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...protocol.wire.messages import Game
from ...protocol.wire.unroll import (
    BROKE,
    FLOAT32_MAX,
    INFO,
    LONG_EPISODE_STEPS,
    RETURN,
    TRUNCATED,
    Rows,
    UnrollData,
    UnrollLayout,
)
from ...system.timing import PhaseTimer
from ..envs.group import BROKEN, stacked_finals
from ..networks import Networks
from .opponents import Match, Opponents, ScriptedOpponent
from .players import Mover, Moves, Player
from .rows import Row, RowBuffer
from .scripted import Script
from .seats import Seat, SeatGroup

_MOST_GAMES = 10_000  # The header of one unroll reports at most this many.


class _Start(NamedTuple):
    """When a game began. Every episode in it counts as beginning then."""

    step: int
    moment: float
    """The games that begin in one step share it."""
    mark: float
    """The start time plus a small offset for each world, so that no two games have the same."""


class AgentCollector:
    """Each unroll holds the rows of one policy. Other policies' rows wait for later credits."""

    def __init__(
        self,
        group: SeatGroup,
        layouts: Sequence[UnrollLayout],
        seed: int,
        opponents: Opponents | None = None,
        *,
        whole: bool = False,
    ) -> None:
        """With `whole`, every unroll has the group's size, however long its rows must wait."""
        self._whole, self._due, self.broken_steps = whole, list[int](), 0
        self.group, self._layouts = group, layouts
        self._opponents: Opponents | ScriptedOpponent | None = opponents
        self._rng = np.random.default_rng([seed, 1])
        self._mover = Mover(group.spaces, self._rng)
        self._roles = [group.spaces.roles.index(agent.role) for agent in group.spaces.agents]
        self._buffers: dict[Seat, RowBuffer] = {}
        self._ready: list[list[Row]] = [[] for _ in layouts]
        self._episodes: deque[list[float]] = deque(maxlen=group.size * layouts[0].steps)
        self._ticket = self._steps = self._steps_before = 0
        self._starts: list[_Start] = []  # When each world's present game began.
        self.oldest: float | None = None
        """As in the header of the latest unroll."""
        self._matches: list[Match | None] = [None] * len(group.worlds)
        self.games: deque[Game] = deque(maxlen=_MOST_GAMES)
        """Those against opponents. Whoever reads them clears them."""

    def resize(self, layouts: Sequence[UnrollLayout]) -> None:
        """Make unrolls of these layouts' length from now on. Rows that were begun are dropped."""
        self._layouts, self._ready = layouts, [[] for _ in layouts]
        self._buffers, self._due = {}, []

    def collect(self, networks: Networks, timer: PhaseTimer, ticket: int = 0) -> UnrollData:
        """Play until an unroll is full."""
        self._ticket, self._steps_before = ticket, self._steps
        if self._opponents:
            self._opponents.rotate(self._rng)
        size = self.group.size
        while not self._due:
            counts = list(map(len, self._ready))
            if (max(counts) if self._whole else sum(counts)) < size:
                self.step(networks, timer)
            else:
                self._due = [i for i, n in enumerate(counts) if n >= (size if self._whole else 1)]
        timer.enter("encode")
        policy = self._due.pop()
        rows, self._ready[policy] = self._ready[policy][:size], self._ready[policy][size:]
        self._list_long_games(networks)
        data = self._joined(rows, policy)
        self.broken_steps = int(np.count_nonzero(data.rows.flags & BROKEN))
        data.rows.flags[:] &= ~np.uint8(BROKEN)
        return data

    def step(self, networks: Networks, timer: PhaseTimer) -> None:
        """Every seat that is to move does so once."""
        group = self.group
        if not self._starts:
            self._begin(networks)
        self._steps += 1
        timer.enter("inference")
        actions, made = self._move(networks)
        for moves in made:
            if moves.player is networks:
                self._record(moves, networks)
        timer.enter("env")
        group.step(actions)
        timer.enter("inference")
        for outcome in group.outcomes:
            if (buffer := self._buffers.get(outcome.seat)) and (row := buffer.add_outcome(outcome)):
                self._ready[outcome.seat.policy].append(row)
        cut = {x.seat for x in group.outcomes if x.flags & TRUNCATED} if group.episodes else ()
        self._episodes += [
            self._row(
                x.seat, x.total, x.moves, x.info, ended=BROKE if x.broken else 1 + (x.seat in cut)
            )
            for x in group.episodes
            if self._player(x.seat, networks) is networks
        ]
        for game in group.games:
            self._starts[game.world] = self._start(game.world)
        for game in group.games if self._opponents else ():
            match = self._matches[game.world]
            result = match and game.outcome(match.side)
            if match and match.opponent is not None and result is not None:
                self.games.append((match.opponent, result))
            self._matches[game.world] = self._opponents and self._opponents.draw(
                group.spaces.sides, self._rng
            )

    def _begin(self, networks: Networks) -> None:
        self._starts = [self._start(world) for world in range(len(self.group.worlds))]
        if name := networks.settings.opponent:
            self._opponents = opponent = ScriptedOpponent(Script(name, networks.settings))
            self._matches = [
                opponent.draw(self.group.spaces.sides, self._rng) for _ in self._starts
            ]

    def _move(self, networks: Networks) -> tuple[dict[Seat, Any], list[Moves]]:
        return self._mover.move(self.group.waiting, lambda x: self._player(x, networks))

    def _player(self, seat: Seat, networks: Networks) -> Player:
        match = self._matches[seat.world]
        return networks if match is None or seat.agent in match.side else match.player

    def _start(self, world: int) -> _Start:
        """The start of a game that begins now, as the ticket plus a fraction below 1.

        An unroll with several agents takes no fixed number of steps, so the fraction only
        approaches 1 as steps go by.
        """
        steps, usual = self._steps - self._steps_before, self._layouts[0].steps
        own = steps + world / len(self.group.worlds)
        return _Start(self._steps, *(self._ticket + x / (x + usual) for x in (steps, own)))

    def _row(
        self, seat: Seat, total: float, moves: int, info: dict[str, float], *, ended: int
    ) -> list[float]:
        role, began = self._roles[seat.agent], self._starts[seat.world].mark
        return [total, moves, role, began, ended, *self.group.info.columns(info)]

    def _list_long_games(self, networks: Networks) -> None:
        long = [self._steps - start.step >= LONG_EPISODE_STEPS for start in self._starts]
        moments = (x.moment for x, listed in zip(self._starts, long, strict=True) if not listed)
        self.oldest = min(moments, default=None)
        self._episodes += [
            self._row(seat, seat.total + seat.owed, seat.moves, {}, ended=0)
            for seat in (self._buffers if any(long) else ())
            if long[seat.world] and seat.moves and self._player(seat, networks) is networks
        ]

    def _record(self, moves: Moves, networks: Networks) -> None:
        policy = moves.seats[0].policy
        masks = np.empty(0) if moves.masks is None else moves.masks
        parts = map(torch.from_numpy, (moves.outputs, masks, moves.discrete, moves.continuous))
        log_probs = networks.models[policy].distribution.score(*parts)[0].tolist()
        for index, seat in enumerate(moves.seats):
            if seat not in self._buffers:
                self._buffers[seat] = RowBuffer(self._layouts[policy])
            self._buffers[seat].add_move(seat, moves, index, log_probs[index])

    def _joined(self, rows: list[Row], policy: int) -> UnrollData:
        empty = self._layouts[policy].allocate(0)
        arrays = zip(empty.rows.arrays(), *(row.arrays.arrays() for row in rows), strict=True)
        finals = [final for row in rows for final in row.finals]
        leaves = stacked_finals(finals, self._layouts[policy].spaces)
        episodes = np.array(self._episodes, np.float64).reshape(
            -1, INFO + len(self.group.info.keys.columns)
        )
        episodes[:, RETURN] = episodes[:, RETURN].clip(-FLOAT32_MAX, FLOAT32_MAX)
        self._episodes.clear()
        return UnrollData(Rows.of(map(np.concatenate, arrays)), leaves, episodes, policy)
