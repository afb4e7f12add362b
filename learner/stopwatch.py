"""Timing the batches of a run, apart from its start."""

from .progress import Progress

_WARM_UP_BATCHES = 2
_LONGEST_BURST = 4


class Stopwatch:
    """Adds to the timed steps and seconds of `progress`.

    Actors that work in step deliver up to `max_lag` + 1 batches in a burst. A clock that started
    within a burst would count batches that were collected before it. So it starts with the longest
    of that many gaps between updates.
    """

    def __init__(self, progress: Progress, max_lag: int) -> None:
        self._progress, self._burst = progress, min(max_lag + 1, _LONGEST_BURST)
        self._batches, self._last = 0, 0.0
        self._laps: list[tuple[float, int]] = []

    @property
    def warm(self) -> bool:
        """Whether the first batches, which are not typical, are through."""
        return self._batches >= _WARM_UP_BATCHES

    def lap(self, steps: int, now: float) -> None:
        """An update on this many steps has just ended."""
        if self.warm:
            self._laps.append((now - self._last, steps))
        self._batches, self._last = self._batches + 1, now
        if self._batches >= _WARM_UP_BATCHES + self._burst:
            for seconds, count in self._laps[self._laps.index(max(self._laps)) :]:
                self._progress.timed_seconds += seconds
                self._progress.timed_steps += count
            self._laps.clear()
