"""Keeping a run's verdicts from contradicting each other when it lies near a boundary."""

import dataclasses

from .verdict import Verdict

_PROVISIONAL = ("starting", "no_actors")
_READINGS_TO_SETTLE, _READINGS_TO_CHANGE = 2, 6
_MEASURING = Verdict("actors", "starting", "The run is starting, and is not measured yet.")


class SteadyVerdict:
    """A new cause counts only once several readings in a row have shown it."""

    def __init__(self) -> None:
        self._held, self._settled = _MEASURING, False
        self._rival, self._readings = "", 0

    def follow(self, reading: Verdict, *, early: bool = False) -> Verdict:
        """An `early` reading is too short, or includes the start, so its cause gives way easily."""
        self._readings = self._readings + 1 if reading.cause == self._rival else 1
        self._rival = reading.cause
        needed = _READINGS_TO_CHANGE if self._settled else _READINGS_TO_SETTLE
        restarting = reading.cause == "starting" and self._held.cause not in _PROVISIONAL
        at_once = reading.cause in (self._held.cause, *_PROVISIONAL) and not restarting
        if at_once or self._readings >= needed:
            self._held = reading
            self._settled = not early and reading.cause not in _PROVISIONAL
        return dataclasses.replace(self._held, warnings=reading.warnings)

    def conclude(self, overall: Verdict) -> Verdict:
        """The verdict on the whole run, unless it would go against the last one given."""
        if self._held.cause == overall.cause or not self._settled:
            return overall
        return dataclasses.replace(self._held, warnings=overall.warnings)
