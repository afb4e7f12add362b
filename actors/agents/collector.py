"""The unroll loop for several agents."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from ...protocol.system.timing import PhaseTimer
from ...protocol.wire.messages import Game
from ...protocol.wire.unroll import FLOAT32_MAX, Rows, UnrollData, UnrollLayout
from ..envs.group import stacked_finals
from ..envs.teams.seats import Seat, SeatGroup
from ..networks import Networks
from .opponents import Match, Opponents
from .players import Mover, Moves, Player
from .rows import Row, RowBuffer

_MOST_GAMES = 10_000  # in one header


class AgentCollector:
    """An unroll holds rows of one policy. The others' rows answer the next credits."""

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
        self._whole, self._due, self.rows_made = whole, list[int](), 0
        self.group, self._layouts, self._opponents = group, layouts, opponents
        self._rng = np.random.default_rng([seed, 1])
        self._mover = Mover(group.spaces, self._rng)
        self._roles = [group.spaces.roles.index(agent.role) for agent in group.spaces.agents]
        self._buffers: dict[Seat, RowBuffer] = {}
        self._ready: list[list[Row]] = [[] for _ in layouts]
        self._episodes: deque[tuple[float, int, int]] = deque(maxlen=group.size * layouts[0].steps)
        self._matches: list[Match | None] = [None] * len(group.worlds)
        self.games: deque[Game] = deque(maxlen=_MOST_GAMES)
        """Those against opponents. Whoever reads them clears them."""

    def collect(self, networks: Networks, timer: PhaseTimer) -> UnrollData:
        """It lacks each row that held a bad number."""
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
        self.rows_made = len(rows)
        return self._joined([row for row in rows if row.sound], policy)

    def step(self, networks: Networks, timer: PhaseTimer) -> None:
        """Every seat that is to move does so once."""
        group = self.group

        def player_of(seat: Seat) -> Player:
            match = self._matches[seat.world]
            return networks if match is None or seat.agent in match.side else match.player

        timer.enter("inference")
        actions, made = self._mover.move(group.waiting, player_of)
        for moves in made:
            if moves.player is networks:
                self._record(moves, networks)
        timer.enter("env")
        group.step(actions)
        timer.enter("inference")
        for outcome in group.outcomes:
            if (buffer := self._buffers.get(outcome.seat)) and (row := buffer.add_outcome(outcome)):
                self._ready[outcome.seat.policy].append(row)
        self._episodes += [
            (x.total, x.moves, self._roles[x.seat.agent])
            for x in group.episodes
            if player_of(x.seat) is networks
        ]
        for game in group.games if self._opponents else ():
            match = self._matches[game.world]
            if match and (result := game.outcome(match.side)) is not None:
                self.games.append((match.opponent, result))
            self._matches[game.world] = self._opponents and self._opponents.draw(
                group.spaces.sides, self._rng
            )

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
        leaves = stacked_finals(finals, self._layouts[policy].spaces.observation)
        episodes = np.array(self._episodes, np.float64).reshape(-1, 3)
        self._episodes.clear()
        return UnrollData(
            Rows.of(map(np.concatenate, arrays)),
            leaves,
            episodes.clip(-FLOAT32_MAX, FLOAT32_MAX),
            policy,
        )
