"""What a sweep varies."""

import ast
import contextlib
import itertools
import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from ...config.fields import ARGUMENTS, SETTINGS, given
from ...config.parsing import check_name, parse_setting, spelled_plainly
from ...config.references import overridden, same_but_for_secrets
from ...config.settings import Config, chosen_by_user
from ...config.storing import without_secrets
from ...config.values import positive, split_at_commas
from ...system.errors import ConfigError

_USUAL = {
    "learning_rate": "1e-4:5e-3",
    "gamma": "0.9:0.999",
    "gae_lambda": "0.5:0.98",
    "entropy_weight": "1e-4:0.1",
}
_USUAL_TRIALS, _MOST_TRIALS, _MOST_SEEDS = 20, 10_000, 100
_FIXED = ("env", "seed", "run_dir")
_OF_THE_MACHINE = ("run_dir", "device", "actors", "learner_threads", "stall_seconds")
_BY_HORIZON = ("gamma", "gae_lambda")  # What matters is 1 - x.
_BY_DOUBLING = ("unroll_steps", "batch_steps", "minibatch_steps")  # These must divide each other.


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    def suggest(self, trial: Any, name: str) -> Any:
        return self.values[trial.suggest_categorical(name, range(len(self.values)))]


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def values(self) -> tuple[float, float]:
        return self.low, self.high

    def suggest(self, trial: Any, name: str) -> float:
        """Values get three digits, so that they can be read and typed."""
        low, high = self.low, self.high
        wide = low > 0 and high >= 5 * low
        if isinstance(low, int) and name in _BY_DOUBLING:
            return low << trial.suggest_int(name, 0, int(math.log2(high / low)))
        if isinstance(low, int):
            return trial.suggest_int(name, low, high, log=wide)
        if name in _BY_HORIZON and high < 1:
            value = round(
                1 - float(f"{trial.suggest_float(name, 1 - high, 1 - low, log=True):.3g}"), 12
            )
        else:
            value = float(f"{trial.suggest_float(name, low, high, log=wide):.3g}")
        return min(max(value, low), high)


@dataclass(frozen=True)
class Search:
    config: Config
    varied: dict[str, Choices | Range]
    trials: int
    seeds: int
    usual: bool = False
    """Whether pronk chose what to vary. The first trial then keeps the defaults."""

    @staticmethod
    def of(
        config: Config, vary: Mapping[str, Any] | Iterable[str], trials: Any, seeds: int
    ) -> "Search":
        usual = {name: x for name, x in _USUAL.items() if name not in given(config)}
        asked = _table(vary)
        varied = {name: _parse(name, x) for name, x in (asked or usual).items()}
        if not varied:
            raise ConfigError("The settings that a sweep usually varies are all set. Add --vary.")
        if config.listen:
            raise ConfigError("listen is set, but trials cannot share an address. Leave it out.")
        grid = _grid_size(varied)
        trials = (grid or _USUAL_TRIALS) if trials is None else positive("trials", int, trials)
        for name, count, most in ("trials", trials, _MOST_TRIALS), ("seeds", seeds, _MOST_SEEDS):
            if count > most:
                raise ConfigError(
                    f"The sweep has {count:,} {name}. Set --{name} to {most:,} or less."
                )
        return Search(config, varied, min(trials, grid or trials), seeds, not asked)

    def config_with(self, values: Mapping[str, Any]) -> Config:
        """The settings of a trial. A varied table, such as `env_kwargs`, adds to the fixed one."""
        return Config(**overridden(given(self.config), values))

    def description(self) -> dict[str, str]:
        """What must stay the same for a sweep to go on. It is stored, so it has no secrets."""
        fixed = {k: x for k, x in chosen_by_user(self.config).items() if k not in _OF_THE_MACHINE}
        table = without_secrets(fixed) | {"seeds": self.seeds}
        for name, varied in self.varied.items():
            values = tuple(without_secrets({name: x})[name] for x in varied.values)
            table[f"vary {name}"] = [type(varied).__name__, values]
        return {name: repr(value) for name, value in table.items()}

    def grid(self) -> list[dict[str, int]]:
        """The choices for each trial, if only lists are varied. Their order is shuffled."""
        if not (size := _grid_size(self.varied)) or size > 100 * _MOST_TRIALS:
            return []
        points = list(itertools.product(*(range(len(x.values)) for x in self.varied.values())))
        random.Random(self.config.seed).shuffle(points)
        return [dict(zip(self.varied, point, strict=True)) for point in points[: self.trials]]


def first_difference(then: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """The first name in which two descriptions differ, apart from how their secrets are given."""

    def same(name: str) -> bool:
        if then.get(name) == now.get(name):
            return True
        with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError):
            old, new = ast.literal_eval(then[name]), ast.literal_eval(now[name])
            if (setting := name.removeprefix("vary ")) in ARGUMENTS:
                pairs = [(old, new)] if setting == name else zip(old[1], new[1], strict=True)
                return all(same_but_for_secrets(setting, *pair) for pair in pairs)
        return False

    return next((name for name in sorted({*then, *now}) if not same(name)), None)


def _table(vary: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    if isinstance(vary, Mapping):
        return spelled_plainly(vary)
    table: dict[str, Any] = {}
    for text in [vary] if isinstance(vary, str) else vary:
        typed, equals, values = str(text).partition("=")
        if not equals:
            raise ConfigError(f"vary is {text!r}. Write NAME=A,B for values, or NAME=LOW:HIGH.")
        (name,) = spelled_plainly({typed: None})
        if name in table:
            raise ConfigError(f"{name} is varied twice. Give all its values in one --vary.")
        table[name] = values
    return table


def _parse(name: str, asked: Any) -> Choices | Range:
    check_name(name)
    if name in _FIXED:
        remedy = "Use --seeds." if name == "seed" else "Run a sweep for each."
        raise ConfigError(f"{name} cannot be varied. {remedy}")
    listed = split_at_commas(asked) if isinstance(asked, str) else asked
    if not isinstance(listed, Iterable):
        raise ConfigError(f"vary has {asked!r} for {name}. Give a list, or a range as LOW:HIGH.")
    ends = asked.split(":") if isinstance(asked, str) else asked if isinstance(asked, tuple) else ()
    if len(ends) == 2 and _is_numeric(name):
        low, high = (parse_setting(name, end) for end in ends)
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise ConfigError(f"The range of {name} is {asked}. Give two numbers, the lower first.")
        return Range(low, high)
    values = {repr(x): x for x in (parse_setting(name, x) for x in listed if str(x) != "")}
    if not values:
        raise ConfigError(f"vary has no value for {name}. Write {name}=A,B.")
    return Choices(tuple(values.values()))


def _is_numeric(name: str) -> bool:
    kind = SETTINGS[name].type
    return get_origin(kind) is not tuple and not {int, float}.isdisjoint(get_args(kind) or [kind])


def _grid_size(varied: dict[str, Choices | Range]) -> int | None:
    lists = all(isinstance(x, Choices) for x in varied.values())
    return math.prod(len(x.values) for x in varied.values()) if lists else None
