"""The numbers that `log_info` picks from environments' `info`."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...protocol.wire.messages import LARGEST_INFO


class InfoLog:
    """A source is whatever has episodes: an environment's index, or an agent's seat."""

    def __init__(self, keys: Sequence[str], notices: dict[str, str]) -> None:
        self.keys, self._notices = keys, notices
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self._open: defaultdict[Hashable, dict[str, float]] = defaultdict(dict)
        self.last: dict[Hashable, dict[str, float]] = {}
        """The last numbers of each source's latest whole episode."""

    def for_part(self) -> "InfoLog":
        """A log whose sources are its own, and whose numbers `take` gives here."""
        part = InfoLog(self.keys, self._notices)
        part._sums = self._sums
        return part

    def add_all(self, source: Hashable, info: Any) -> None:
        for key in self.keys:
            if info and key in info:
                self.add(source, key, info[key])

    def add(self, source: Hashable, key: str, value: Any) -> None:
        """An array counts as its mean."""
        try:
            number = value if type(value) is float else float(np.mean(value))
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isfinite(number):
            self._open[source][key] = number = min(max(number, -LARGEST_INFO / 2), LARGEST_INFO / 2)
            sums = self._sums[key]
            sums[0], sums[1] = sums[0] + number, sums[1] + 1
        elif key not in self._notices:
            self._notices[key] = f"log_info leaves out {key!r} where it is no finite number."

    def end_episode(self, source: Hashable) -> None:
        if self.keys:
            self.last[source] = self._open.pop(source, {})

    def columns(self, numbers: dict[str, float]) -> list[float]:
        """An episode's last numbers, as the table of episodes holds them."""
        return [numbers.get(key, math.nan) for key in self.keys]

    def take(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        """The means over the steps since the last call, and the numbers in `last` by key."""
        means = {key: total / count for key, (total, count) in self._sums.items()}
        lasts = {key: [x[key] for x in self.last.values() if key in x] for key in self.keys}
        self._sums.clear()
        return means, {key: values for key, values in lasts.items() if values}
