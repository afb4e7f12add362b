"""The numbers that a run picks from environments' `info`: to log, as costs, and as durations."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ...config.info_keys import COST, EPISODE, InfoKeys
from ...protocol.wire.messages import LARGEST_INFO
from ...protocol.wire.unroll import FLOAT32_MAX
from ...system.errors import ConfigError

_DEEPEST, _MOST_KEYS = 8, 256


class InfoLog:
    """A source is whatever has episodes: an environment's index, or an agent's seat."""

    def __init__(self, keys: InfoKeys, notices: dict[str, str]) -> None:
        self.keys, self._notices = keys, notices
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self._open: defaultdict[Hashable, dict[str, float]] = defaultdict(dict)
        self._measured: defaultdict[Hashable, dict[str, float]] = defaultdict(dict)
        self._matched: set[str] = set()
        self.last: dict[Hashable, dict[str, float]] = {}
        """The last numbers of each source's latest whole episode, and the sums of its costs."""

    def for_part(self) -> "InfoLog":
        """A log whose sources are its own, and whose numbers `take` gives here."""
        part = InfoLog(self.keys, self._notices)
        part._sums = self._sums
        return part

    def picked(self, info: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
        """Each wanted key with its value, and a vector environment's mask of who gave one."""
        for name, value in info.items() if isinstance(info, Mapping) else ():
            key = f"{path}{name}"
            if isinstance(value, Mapping):
                if key in self.keys.named:
                    self._notices[key] = f"info[{key!r}] is a dict. Name its keys, as in {key}.*"
                if name != "final_info" and key.count(".") < _DEEPEST:
                    yield from self.picked(value, f"{key}.")
            elif key in self.keys.named or (str(name)[:1] != "_" and self._matches(key)):
                yield key, value, info.get(f"_{name}")

    def add_all(self, source: Hashable, info: Any) -> None:
        for key, value, _ in self.picked(info) if self.keys else ():
            self.add(source, key, value)

    def add(self, source: Hashable, key: str, value: Any) -> None:
        """An array counts as its mean."""
        try:
            number = value if type(value) is float else float(np.mean(value))
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if key in self.keys.measured:
            self._measure(source, key, number, value)
        if math.isfinite(number):
            self._count(key, number := min(max(number, -LARGEST_INFO / 2), LARGEST_INFO / 2))
            if key in self.keys.logged or key in self._matched:
                self._open[source][key] = number
        elif key not in self._notices and key in self.keys.named:
            self._notices[key] = f"log_info leaves out {key!r} where it is no finite number."

    def measures(self, source: Hashable) -> list[float]:
        """The costs and the duration of the source's steps since the last call."""
        found, keys = self._measured.pop(source, {}), self.keys
        return [found.get(key, float(key == keys.duration)) for key in keys.measured]

    def end_episode(self, source: Hashable) -> None:
        if self.keys:
            free = {f"{COST}{key}": 0.0 for key in self.keys.costs}
            self.last[source] = last = free | self._open.pop(source, {})
            for key in self._matched.intersection(last):
                self._count(f"{EPISODE}{key}", last[key])

    def columns(self, numbers: dict[str, float]) -> list[float]:
        """An episode's last numbers, as the table of episodes holds them."""
        return [numbers.get(key, math.nan) for key in self.keys.columns]

    def take(self) -> dict[str, float]:
        """The means over the steps since the last call. A key that a pattern found has no column,
        so the mean of the episodes' last values is here too."""
        means = {key: total / count for key, (total, count) in self._sums.items()}
        self._sums.clear()
        return means

    def _count(self, key: str, number: float) -> None:
        sums = self._sums[key]
        sums[0], sums[1] = sums[0] + number, sums[1] + 1

    def _matches(self, key: str) -> bool:
        if key not in self._matched and self.keys.pattern_of(key):
            if len(self._matched) < _MOST_KEYS:
                self._matched.add(key)
            else:
                self._notices["patterns"] = f"log_info keeps to the first {_MOST_KEYS} keys."
        return key in self._matched

    def _measure(self, source: Hashable, key: str, number: float, value: Any) -> None:
        timed = key == self.keys.duration
        if np.size(value) != 1 or not (0 if timed else -FLOAT32_MAX) <= number <= FLOAT32_MAX:
            raise ConfigError(
                f"info[{key!r}] is {value!r:.60}, but {'durations' if timed else 'limit'} needs "
                f"one finite number{' of 0 or more' * timed} there. Fix the environment."
            )
        self._measured[source][key] = self._measured[source].get(key, 0.0) + number
        if key in self.keys.costs:
            sums = self._open[source]
            sums[f"{COST}{key}"] = sums.get(f"{COST}{key}", 0.0) + number
