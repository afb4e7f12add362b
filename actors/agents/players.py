"""Who moves for a seat: a version of the policies, a user's function, or chance."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from ...protocol.spaces.actions import ActionDecoder, random_actions
from ...protocol.spaces.spaces import Spaces
from ..networks import Networks
from .scripted import Script
from .seats import Seat, stacked

Player = Networks | Script | None
"""None plays a random legal move."""


class Moves(NamedTuple):
    """The moves that one policy of one player made, with a row for each seat."""

    player: Player
    seats: list[Seat]
    masks: np.ndarray | None
    discrete: np.ndarray
    continuous: np.ndarray
    outputs: np.ndarray
    states: np.ndarray
    """The memory before the move. This and `outputs` are empty unless the player is a network."""


class Mover:
    def __init__(self, spaces: Spaces, rng: np.random.Generator, *, greedy: bool = False) -> None:
        self._spaces, self._rng, self._greedy = spaces, rng, greedy
        self._decoders = [ActionDecoder(policy.action) for policy in spaces.policies]

    def move(
        self, seats: Iterable[Seat], player_of: Callable[[Seat], Player]
    ) -> tuple[dict[Seat, Any], list[Moves]]:
        """Each seat's action, from one call for each network. It advances the seats' memories."""
        shares: defaultdict[tuple[Player, int], list[Seat]] = defaultdict(list)
        for seat in seats:
            player = player_of(seat)  # Another run's agents may share policies in another way.
            agents = (player if isinstance(player, Networks) else self._spaces).agents
            shares[player, agents[seat.agent].policy].append(seat)
        made = [self._moves(*key, share) for key, share in shares.items()]
        return self.actions(made), made

    def actions(self, made: Iterable[Moves]) -> dict[Seat, Any]:
        """Each seat's action, as its environment takes it."""
        actions = {}
        for moves in made:
            each = self._decoders[moves.seats[0].policy].each(moves.discrete, moves.continuous)
            actions.update(zip(moves.seats, each, strict=True))
        return actions

    def _moves(self, player: Player, policy: int, seats: list[Seat]) -> Moves:
        spaces = self._spaces.policies[seats[0].policy]
        observations, masks = stacked(seats, spaces)
        if player is None:
            chosen = random_actions(spaces, len(seats), masks, self._rng)
            return Moves(player, seats, masks, *chosen, np.empty(0), np.empty(0))
        if isinstance(player, Script):
            chosen = player.act(spaces, observations, masks, self._rng)
            return Moves(player, seats, masks, *chosen, np.empty(0), np.empty(0))
        model = player.models[policy]
        if model.spaces.identity and not spaces.identity:  # Another run's policy may ask for it.
            observations.append(np.array([seat.agent for seat in seats]))
        states = np.zeros((len(seats), model.state_size), np.float32)
        for row, seat in enumerate(seats if model.state_size else ()):
            states[row] = 0 if seat.memory is None else seat.memory
        inference = player.inference(policy, observations)
        outputs, after = inference(observations, torch.from_numpy(states))
        sampler = player.samplers[policy]
        noise = 0.0 if self._greedy else sampler.noise(self._rng, len(seats))
        chosen = sampler.choose(outputs, masks, noise)
        model.feedback.note(after, *chosen, np.zeros(len(seats)))
        for seat, memory in zip(seats if model.state_size else (), after.numpy(), strict=False):
            seat.memory = memory
        return Moves(player, seats, masks, *chosen, outputs, states)
