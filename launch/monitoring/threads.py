"""`--learner-threads auto`: a change of threads is kept only if it is measured to pay.

Threads wait for each other, so one that shares its core with another program slows them all.
"""

import math
from collections import deque
from statistics import fmean

import torch

from ...config.resolved import Settings
from ...learner.device.choice import threads_help
from ...policy.model import Model
from ...system.machine import usable_cores

_FIRST_SHARE = 0.65  # of the cores, beside local actors
_STEP = 1.5  # The factor between a number of threads and the next that is tried.
_ALONE = 2  # the place of a single thread among the ways that are tried
_GAIN, _HOPELESS, _SLOWED = 0.96, 2.0, 1.5  # times the usual seconds for a batch
_LEAST_WINDOW_SECONDS, _MOST_LAPS = 1.0, 1000
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 4.0, 120.0
_WAIT_FOR_A_LOSS = 50  # So trials that fail cost at most 2% of the time.


def first_threads(settings: Settings, model: Model, device: torch.device) -> int:
    if settings.learner_threads != "auto":
        return settings.learner_threads
    if not _may_vary(settings, model, device):
        return 1
    return max(1, int(usable_cores() * (_FIRST_SHARE if settings.actors else 1)))


def _may_vary(settings: Settings, model: Model, device: torch.device) -> bool:
    free = settings.learner_threads == "auto" and not settings.deterministic
    return free and device.type == "cpu" and threads_help(model)


def thread_trials(settings: Settings, model: Model, device: torch.device) -> "ThreadTrials | None":
    if _may_vary(settings, model, device) and (cores := int(usable_cores())) > 1:
        return ThreadTrials(torch.get_num_threads(), cores, settings.max_lag)
    return None


class ThreadTrials:
    """Now and then it tries more threads or fewer, and compares the times between batches."""

    def __init__(self, threads: int, cores: int, max_lag: int) -> None:
        self.threads = self._kept = threads
        # Batches that were waiting make a faster learner look better than it is, for a while.
        self._cores, self._least_laps = cores, 2 * min(max_lag + 1, 4)
        self._laps = deque[float](maxlen=_MOST_LAPS)
        self._usual, self._longest = math.inf, math.inf
        self._way, self._wait, self._due = 0, _FIRST_WAIT_SECONDS, 0.0

    def note(self, seconds: float) -> None:
        """Take in the time that a batch took. `threads` then says how many to use."""
        self._laps.append(seconds)
        self._due -= seconds
        least = self._least_laps // (2 if self.threads == self._kept else 1)
        enough = len(self._laps) >= least and sum(self._laps) >= _LEAST_WINDOW_SECONDS
        enough, mean = enough or len(self._laps) == _MOST_LAPS, fmean(self._laps)
        if self.threads == self._kept:
            if enough:
                slowed = mean > _SLOWED * self._usual and self._kept > 1
                self._settle(mean)
                if slowed or self._due <= 0:
                    self._way = _ALONE if slowed else self._way
                    self._try()
        elif enough and mean < _GAIN * self._usual:
            self._kept, self._wait, self._due = self.threads, _FIRST_WAIT_SECONDS, 0.0
            self._settle(mean)
        elif enough or seconds > _HOPELESS * self._longest:
            lost = (mean - self._usual) * len(self._laps)
            self._due = max(self._wait, _WAIT_FOR_A_LOSS * lost)
            self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
            self.threads, self._way = self._kept, self._way + 1
            self._laps.clear()

    def _settle(self, mean: float) -> None:
        self._usual, self._longest = mean, max(self._laps)
        self._laps.clear()

    def _try(self) -> None:
        """Fewer, more or one, in turn. Beside a busy program, any number but one may be as slow."""
        ways = int(self._kept / _STEP), min(self._cores, math.ceil(self._kept * _STEP)), 1
        while ways[self._way % len(ways)] in (0, self._kept):
            self._way += 1
        self.threads = ways[self._way % len(ways)]
