"""The policy's Elo rating in self-play, from its training games. A random player is rated 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...protocol.wire.messages import RANDOM_PLAYER, Game

_FADING = 0.9  # for each batch
_LEAST_GAMES = 50
_FURTHEST = 1000.0


def expected_score(lead: float) -> float:
    """A win counts 1 and a draw 1/2."""
    return 1 / (1 + 10 ** (-lead / 400))


@dataclass
class Rating:
    opponents: dict[int, float] = field(default_factory=lambda: {RANDOM_PLAYER: 0.0})
    """A snapshot keeps the rating that the policy had when it was taken."""
    results: dict[int, list[float]] = field(default_factory=dict)
    """Recent losses, draws and wins against each opponent. Older games count for less."""
    games: int = 0
    value: float = 0.0

    @property
    def proven(self) -> bool:
        return self.games >= _LEAST_GAMES

    def add(self, games: Sequence[Game]) -> list[float]:
        """Take in one batch's games. Return each as a noisy reading of the rating."""
        games = [game for game in games if game[0] in self.opponents]
        if not games:
            return []
        weight = sum(map(sum, self.results.values()))
        fading = max(_FADING, min(1.0, _LEAST_GAMES / max(weight, 1)))
        self.results = {
            opponent: [fading * count for count in self.results.get(opponent, (0, 0, 0))]
            for opponent in self.opponents
        }
        for opponent, outcome in games:
            self.results[opponent][outcome + 1] += 1
        self.games += len(games)
        self.value = self._most_likely()
        leads = ((self.value - self.opponents[opponent], outcome) for opponent, outcome in games)
        return [self.value + 800 * ((1 + x) / 2 - expected_score(lead)) for lead, x in leads]

    def figures(self) -> dict[str, float | None]:
        lost, drawn, won = self.results.get(RANDOM_PLAYER, (0, 0, 0))
        games = lost + drawn + won
        return {
            "rating": self.value if self.games else None,
            "win_rate_against_random": won / games if games else None,
            "snapshots": len(self.opponents) - 1,
        }

    def _most_likely(self) -> float:
        """The rating at which the expected points equal the real ones, by bisection.

        One made-up draw with the strongest opponent keeps it finite.
        """
        strongest = max(self.opponents.values())
        met = [(self.opponents[x], sum(counts)) for x, counts in self.results.items()]
        points = 0.5 + sum(drawn / 2 + won for _, drawn, won in self.results.values())
        low, high = min(self.opponents.values()) - _FURTHEST, strongest + _FURTHEST
        while high - low > 0.1:
            middle = (low + high) / 2
            expected = sum(n * expected_score(middle - x) for x, n in [*met, (strongest, 1)])
            low, high = (middle, high) if expected < points else (low, middle)
        return (low + high) / 2
