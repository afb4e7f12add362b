"""The number of the learner's threads follows the times that are measured."""

import numpy as np
import pytest
from pronk.launch.monitoring.threads import ThreadTrials


def play(trials, seconds_with, total, rng):
    """The share of the fastest rate that was reached."""
    spent = batches = 0
    while spent < total:
        seconds = seconds_with(trials.threads) * rng.uniform(0.9, 1.1)
        trials.note(seconds)
        spent, batches = spent + seconds, batches + 1
    return batches * min(map(seconds_with, range(1, 9))) / spent


@pytest.mark.parametrize("first", [1, 5, 8])
def test_it_finds_a_good_number_and_follows_a_busy_neighbour(first):
    def idle(threads):
        return 0.02 + 0.2 / threads

    def busy(threads):
        return idle(threads) if threads == 1 else 5 * idle(1)

    trials, rng = ThreadTrials(first, 8, 1), np.random.default_rng(0)
    for machine in idle, busy, idle:
        play(trials, machine, 300, rng)
        assert play(trials, machine, 600, rng) > 0.85
