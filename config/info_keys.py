"""The keys of `info` that a run reads, and the limits on those that are costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ..system.errors import ConfigError
from .values import coerce

COST = "cost/"
"""With a key, it names the sum of that cost over an episode."""
EPISODE = "episode/"
_MOST_LIMITS = 16


@dataclass(frozen=True)
class InfoKeys:
    logged: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    duration: str | None = None

    def __bool__(self) -> bool:
        return bool(self.logged or self.measured)

    @cached_property
    def patterns(self) -> list[str]:
        return [key for key in self.logged if "*" in key or "?" in key]

    @cached_property
    def measured(self) -> list[str]:
        """Those that each step sends to the learner."""
        return [*self.costs, *filter(None, [self.duration])]

    @cached_property
    def named(self) -> frozenset[str]:
        return frozenset({*self.logged, *self.measured}.difference(self.patterns))

    @cached_property
    def columns(self) -> list[str]:
        """Those that the table of episodes has."""
        plain = (key for key in self.logged if key not in self.patterns)
        return [*plain, *(f"{COST}{key}" for key in self.costs)]

    def pattern_of(self, key: str) -> str | None:
        return next((pattern for pattern in self.patterns if fnmatchcase(key, pattern)), None)

    def asked_as(self, key: str) -> str | None:
        """The name or the pattern that asks for a key which an actor reports."""
        if key in self.named:
            return key
        return self.pattern_of(key) or self.pattern_of(key.removeprefix(EPISODE))


def limits_in(value: Any) -> dict[str, float]:
    """From a table, or from texts such as `wear=5`."""
    try:
        texts = () if isinstance(value, Mapping) else coerce(tuple[str, ...], value)
        pairs = [*value.items()] if isinstance(value, Mapping) else [x.split("=") for x in texts]
        limits = {key.strip(): coerce(float, number) for key, number in pairs}
    except (ValueError, AttributeError):
        pairs, limits = [], {"": 0.0}
    if not all(key and math.isfinite(number) for key, number in limits.items()):
        raise ConfigError(f"limit is {value!r:.200}. Write KEY=NUMBER for each, as in wear=5.")
    if len(limits) != len(pairs) or len(limits) > _MOST_LIMITS:
        raise ConfigError(f"limit must name each key once, and {_MOST_LIMITS} keys at most.")
    return limits


def excess(costs: Mapping[str, float], limits: Mapping[str, float]) -> float:
    """How far the worst cost lies over its limit, as a share of that limit. 0 if all are kept."""
    over = ((costs[key] - limit) / (abs(limit) or 1.0) for key, limit in limits.items())
    return max(0.0, *over, 0.0)
