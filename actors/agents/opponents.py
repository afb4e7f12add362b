"""Whom the policy meets in training: earlier versions of itself, or a user's function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...protocol.wire.messages import RANDOM_PLAYER
from ..networks import Networks
from ..weight_store import WeightStore
from .players import Player
from .scripted import Script

# These are shares of all games. In the remaining games the policy plays itself.
_SNAPSHOT_SHARE, _RANDOM_SHARE = 0.35, 0.25
_NEWEST = 3


class Match(NamedTuple):
    side: frozenset[int]
    """The agents that the policy plays. The opponent plays the others."""
    opponent: int | None
    """The version whose rating the game bears on, if it is rated."""
    player: Player


class ScriptedOpponent:
    """It plays in every game, and the policy's side is drawn anew for each."""

    def __init__(self, script: Script) -> None:
        self._script = script

    def rotate(self, rng: np.random.Generator) -> None:
        """Do nothing, since the script is the only opponent."""

    def draw(self, sides: list[frozenset[int]], rng: np.random.Generator) -> Match:
        return Match(sides[rng.integers(len(sides))], None, self._script)


class Opponents:
    """New games meet one snapshot at a time, so that its moves can be computed in one batch."""

    def __init__(self, store: WeightStore, build: Callable[[], Networks]) -> None:
        self._store, self._build = store, build
        self._loaded: dict[int, Networks] = {}
        self._in_turn = RANDOM_PLAYER

    def rotate(self, rng: np.random.Generator) -> None:
        """Choose the snapshot that new games meet.

        Half of the time it is one of the newest, since those say the most about the rating.
        """
        versions = self._store.snapshots()
        self._loaded = {x: networks for x, networks in self._loaded.items() if x in versions}
        self._in_turn = RANDOM_PLAYER
        if not versions:
            return
        version = int(rng.choice(versions[-_NEWEST:] if rng.random() < 0.5 else versions))
        if version not in self._loaded:
            if (block := self._store.read(version, snapshot=True)) is None:
                return
            self._loaded[version] = self._build()
            self._loaded[version].load(block)
        self._in_turn = version

    def draw(self, sides: list[frozenset[int]], rng: np.random.Generator) -> Match | None:
        """The match for a new game. None has the policy play every seat."""
        if (draw := rng.random()) >= _SNAPSHOT_SHARE + _RANDOM_SHARE:
            return None
        opponent = self._in_turn if draw < _SNAPSHOT_SHARE else RANDOM_PLAYER
        return Match(sides[rng.integers(len(sides))], opponent, self._loaded.get(opponent))
