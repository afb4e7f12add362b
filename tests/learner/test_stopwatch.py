"""The speed that a run reports."""

import pytest
from pronk.learner.progress import Progress
from pronk.learner.stopwatch import Stopwatch


def reported(times, max_lag):
    progress = Progress(steps=1000 * len(times), seconds=times[-1])
    stopwatch = Stopwatch(progress, max_lag)
    for now in times:
        stopwatch.lap(1000, now)
    return progress.steps_per_second


@pytest.mark.parametrize("max_lag", [0, 1, 2, 8])
def test_a_slow_start_is_left_out(max_lag):
    assert reported([30, 40, *range(41, 50)], max_lag) == pytest.approx(1000)


@pytest.mark.parametrize("burst", [2, 3, 4])
def test_batches_in_bursts_never_seem_faster_than_they_are_collected(burst):
    """Each burst takes `burst` seconds to collect, and its updates take 10 ms each."""
    times = [5 + burst * (1 + batch // burst) + 0.01 * (batch % burst) for batch in range(24)]
    for first in range(burst):  # The first burst may be short.
        for end in range(first + 1, len(times)):
            assert reported(times[first:end], burst - 1) <= 1000 + 1e-6
        assert reported(times[first:], burst - 1) == pytest.approx(1000)
