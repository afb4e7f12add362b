"""Running an update's steps through `torch.compile`, when and where that pays."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from ...config.resolved import Settings
from ...policy.model import Model
from ...policy.networks.recurrent import Lstm
from ...system.imports import import_callable

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Compiling takes about a minute, and saves about a fifth of an update's time.
_REPAYING_SECONDS = 300.0
_LEAST_SECONDS = 15.0  # of updates, before the rest of the run is forecast from them
_TIMED_UPDATES = 8
log = logging.getLogger("pronk")


class Compiling:
    def __init__(self, settings: Settings, model: Model, algorithm: object) -> None:
        self._model, self._asked = model, settings.compile == "first"
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._seconds, self._first_done, self.seconds_paused = 0.0, None, 0.0
        self._plain_times, self._times = (deque[float](maxlen=_TIMED_UPDATES) for _ in range(2))
        why = _why_not(settings, model, algorithm)
        self.on = self._asked and not why
        self.settled = bool(why)
        """Whether `on` stays as it is, however long the run and its updates take."""
        if why and self._asked:
            log.warning("The update stays uncompiled, because %s.", why)

    def __call__(self, function: Function) -> Function:
        """The function, compiled while that is `on`."""
        if not self.on:
            return function
        if function not in self._functions:
            os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # Workers would outlive us.
            if isinstance(memory := self._model.memory, Lstm) and not self._functions:
                fused: Any = torch.compiler.disable(memory.unroll)  # It is one call already.
                memory.unroll = fused
            self._functions[function] = torch.compile(function, options={"cpp_wrapper": True})
        return cast(Function, self._functions[function])

    @property
    def untried(self) -> bool:
        """Whether the next update is the one that compiles."""
        return self.on and not self.seconds_paused

    def first_try(self, update: Callable[[], Result]) -> Result:
        """Make the update that compiles, or a plain one if that fails."""
        start = time.monotonic()
        try:
            return update()
        except Exception as error:  # The compiler raises many kinds. A fault of the update recurs.
            self.give_up(f"compiling failed: {str(error).strip().splitlines()[0]:.300}")
            return update()
        finally:
            self.seconds_paused = time.monotonic() - start

    def note(self, seconds: float, done: float) -> None:
        """Call after each update, with its time and the share of the budget that is spent."""
        if self.settled:
            return
        (self._times if self.on else self._plain_times).append(seconds)
        if self.on and len(self._times) == _TIMED_UPDATES:
            self.settled = True
            if self._plain_times and min(self._times) > min(self._plain_times):
                self.give_up("that is faster here")
        elif not self.on:
            self._first_done = done if self._first_done is None else self._first_done
            self._seconds, spent = self._seconds + seconds, done - self._first_done
            repays = self._seconds * (1 - done) > _REPAYING_SECONDS * spent
            if self._seconds > _LEAST_SECONDS and repays:
                log.info("Training pauses for about a minute, to compile its update.")
                self.on = True

    def give_up(self, why: str) -> None:
        self.on, self.settled = False, True
        log.log(
            logging.WARNING if self._asked else logging.INFO,
            "The update stays uncompiled, because %s.",
            why,
        )


def _why_not(settings: Settings, model: Model, algorithm: object) -> str | None:
    if settings.compile == "off":
        return "compile is off"
    if settings.deterministic:
        return "deterministic is set"
    if model.fixed_shapes:
        return "the learner is on a GPU"
    if model.convolutional:
        return "a CNN spends its time in kernels that are compiled already"
    if model.structured:
        return "the shapes in its network vary"
    if (
        model.memory is not None
        and not isinstance(model.memory, Lstm)
        and ":" not in settings.memory
    ):
        return f"its memory is a {settings.memory}"
    parts = {
        "network": getattr(model.encoder, "module", None),
        "memory": model.memory,
        "distribution": model.distribution,
        "algo": algorithm,
        "extra_loss": settings.extra_loss and import_callable(settings.extra_loss),
    }
    for part, name in settings.own_parts.items():
        if getattr(parts[part], "compilable", False) is not True:
            return f"{part} {name} does not set compilable = True"
    return None
