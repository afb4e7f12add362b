"""Where a loop's time goes."""

import time
from collections import defaultdict


class PhaseTimer:
    """Charges all time to the phase last entered."""

    def __init__(self, phase: str) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._phase = phase
        self._since = time.perf_counter()

    def enter(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def totals(self) -> dict[str, float]:
        """Seconds in each phase so far, the running one included."""
        self.enter(self._phase)
        return dict(self._seconds)


def since(now: dict[str, float], before: dict[str, float]) -> dict[str, float]:
    """How much each running total has grown."""
    return {key: value - before.get(key, 0.0) for key, value in now.items()}
