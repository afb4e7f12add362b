"""A user's callback, and the handle with which it steers the run."""

import copy
import inspect
import logging
import math
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...config.parsing import check_name, parse_setting
from ...config.values import plain_text
from ...learner.learner import Learner
from ...learner.logs import EVALUATION, LOGGED
from ...learner.server.server import Server
from ...learner.trainer import OVERRIDABLE, STATISTICS
from ...protocol.wire.messages import Call
from ...system.errors import ConfigError

Callback = Callable[[dict[str, Any]], Any] | Callable[[dict[str, Any], Any], Any]
_MOST_NAMES, _MOST_CALL_BYTES = 100, 200_000
_TAKEN = {
    *STATISTICS,
    *EVALUATION,
    LOGGED,
    "format",
    "lag",
    "gpu_use",
    "gpu_memory_bytes",
    "tasks",
    "agents",
    "self_play",
}
log = logging.getLogger("pronk")


@dataclass
class _Requests:
    """What a callback has asked for, and the run is yet to act on."""

    stop: bool = False
    taken: Collection[str] = ()
    logged: dict[str, float] = field(default_factory=dict)
    replaced: dict[str, Call] = field(default_factory=dict)
    """Each method's last call with other arguments than its latest."""


class Control:
    """What a callback gets as `run`. docs/steering.md describes its public methods."""

    def __init__(
        self, learner: Learner, server: Server, save: Callable[[], Path], requests: _Requests
    ) -> None:
        self._learner, self._server, self._save, self._requests = learner, server, save, requests
        self._names: set[str] = set()

    def save(self) -> Path:
        """Write a checkpoint now, and return its path."""
        return self._save()

    def stop(self) -> None:
        """End the run once the callback returns."""
        self._requests.stop = True

    def log(self, **values: Any) -> None:
        """Add numbers to this line of metrics."""
        for name, value in values.items():
            if (
                name in _TAKEN
                or name in self._requests.taken
                or name.startswith(("info/", "episode/", "algo/"))
            ):
                raise ConfigError(f"run.log names {name!r}, which is pronk's own. Rename it.")
            single = hasattr(value, "item") and math.prod(np.shape(value)) == 1
            number = value.item() if single else value
            if not isinstance(number, numbers.Real):
                raise ConfigError(f"run.log got {value!r:.60} for {name}. Pass one number.")
            if name not in self._names and len(self._names) == _MOST_NAMES:
                raise ConfigError(f"run.log got more than {_MOST_NAMES} names. Use fewer.")
            self._names.add(name)
            self._requests.logged[name] = float(number)

    def set(self, **settings: Any) -> None:
        """Change the `settings` that are given, which may be `learning_rate` or `entropy_weight`.

        They override the schedule from then on, also after a resumption.
        """
        for name in settings:
            check_name(name)
            if name not in OVERRIDABLE:
                raise ConfigError(
                    f"run.set cannot change {name}, only {' and '.join(OVERRIDABLE)}."
                )
        self._learner.override({name: parse_setting(name, x) for name, x in settings.items()})

    def call_envs(self, method: str, *arguments: Any) -> None:
        """Call a method of every training environment, also of those that are built later."""
        if not (isinstance(method, str) and method.isidentifier()) or method.startswith("_"):
            raise ConfigError(f"call_envs got {method!r:.60}. Pass the name of a public method.")
        try:
            text = plain_text(arguments)
        except (TypeError, RecursionError) as error:
            raise ConfigError(
                f"call_envs cannot send its arguments: {error!s:.200}. Pass numbers, text, "
                "booleans, None, and lists, tuples and dicts of those."
            ) from None
        progress = self._learner.progress
        serial = max((call.serial for call in progress.calls), default=-1) + 1
        calls = [*(x for x in progress.calls if x.method != method), Call(serial, method, text)]
        if sum(len(f"{x.method}{x.arguments}".encode()) + 50 for x in calls) > _MOST_CALL_BYTES:
            raise ConfigError(
                f"The last calls of all methods would take over {_MOST_CALL_BYTES:,} bytes. "
                "Pass a file's name instead of its data."
            )
        self._requests.replaced |= {
            x.method: x for x in progress.calls if x.method == method and x.arguments != text
        }
        progress.calls = calls
        self._server.call_envs(calls)


class Steering:
    """Runs the callback around the writing of each line of metrics."""

    def __init__(
        self, callback: Callback | None, learner: Learner, server: Server, save: Callable[[], Path]
    ) -> None:
        self._callback: Any = callback
        self._learner, self._requests = learner, _Requests()
        steers = callback is not None and _takes_run(callback)
        self._control = Control(learner, server, save, self._requests) if steers else None

    @property
    def stopped(self) -> bool:
        return self._requests.stop

    def report(self, metrics: dict[str, Any], write: Callable[[dict[str, Any]], None]) -> None:
        if self._control is None:
            write(metrics)
            return self._heed(self._callback and self._callback(metrics))
        logged = self._requests.logged = {}
        self._requests.taken = metrics.keys()
        try:
            self._heed(self._callback(copy.deepcopy(metrics), self._control))
        finally:
            write(metrics | logged | ({LOGGED: list(logged)} if logged else {}))

    def withdraw(self, method: str) -> None:
        """Go back to the call before one that failed, or a resumed run would fail alike."""
        progress = self._learner.progress
        calls = [call for call in progress.calls if call.method != method]
        if before := self._requests.replaced.get(method):
            calls.append(before)
            log.warning("The run is saved with the call before, %s%.80s.", method, before.arguments)
        else:
            log.warning("The run is saved without any call of %s.", method)
        progress.calls = sorted(calls, key=lambda call: call.serial)

    def _heed(self, answer: object) -> None:
        """Only a real True stops the run, since a callback may return anything by accident."""
        if isinstance(answer, bool | np.bool_) and answer:
            self._requests.stop = True


def _takes_run(callback: Callback) -> bool:
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # Compiled code may have no signature.
        return False
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters) == 2
