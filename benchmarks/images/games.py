"""Eight Atari games: how their scores are normalised, and what others have published."""

import statistics

# The usual scores of a random policy and of a human.
GAMES = {
    "Pong": (-20.7, 14.6),
    "Breakout": (1.7, 30.5),
    "Boxing": (0.1, 12.1),
    "Qbert": (163.9, 13455),
    "Seaquest": (68.4, 42054.7),
    "MsPacman": (307.3, 6951.6),
    "BattleZone": (2360, 37187.5),
    "RoadRunner": (11.5, 7845),
}
# Scores by steps, in the order of GAMES. docs/images.md names the sources.
PUBLISHED = {
    "IQN, ResNet": {
        500_000: (-1.2, 30.9, 36.0, 705, 701, 1187, 13863, 6549),
        1_000_000: (14.8, 110.7, 78.6, 2630, 2938, 1853, 20408, 27307),
    },
    "QR-DQN, ResNet": {
        500_000: (8.8, 39.0, 42.1, 725, 635, 1224, 13310, 12120),
        1_000_000: (17.0, 73.5, 82.1, 2786, 1635, 1863, 16018, 28249),
    },
    "Rainbow, tuned, no sticky actions": {
        500_000: (19.9, 26.7, 58.2, 4242, 1559, 1558, 19507, 18415),
        1_000_000: (20.6, 38.7, 80.3, 8885, 3280, 1881, 22391, 31380),
    },
}


def iqm(scores):
    """The mean of the middle four human-normalised scores, from one for each of the GAMES."""
    pairs = zip(scores, GAMES.values(), strict=True)
    shares = sorted((score - random) / (human - random) for score, (random, human) in pairs)
    return statistics.fmean(shares[2:-2])
