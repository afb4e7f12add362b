"""Turning SIGINT, SIGTERM, SIGHUP, SIGUSR1 and Ctrl-Break into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGBREAK"  # No system has all of them.
_STOPPING: list[signal.Signals] = [getattr(signal, x) for x in _NAMES if hasattr(signal, x)]


class Interrupted(BaseException):
    """A signal came while there was nothing to save yet, or Ctrl-C came twice."""

    def __init__(self, number: int) -> None:
        self.number = number


class Stopped(SystemExit):
    """A signal other than Ctrl-C ended the run, which has been saved."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


def stopped_by(number: int) -> BaseException:
    """What a caller in Python gets once the work is saved."""
    return KeyboardInterrupt() if number == signal.SIGINT else Stopped(number)


class StopSignals:
    """A context that raises Interrupted on a signal or, after `defer`, only notes it."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._deferred = False
        self._before: dict[int, Any] = {}

    def defer(self) -> None:
        self._deferred = True

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                ignored = signal.getsignal(number) == signal.SIG_IGN
                if not (ignored and number.name == "SIGHUP"):  # nohup asked for that
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        again, self.received = self.received is not None, self.received or number
        second_ctrl_c = again and number == signal.SIGINT
        if second_ctrl_c or not (again or self._deferred):
            raise Interrupted(number)


def on_stop_signals(action: Callable[[], object]) -> None:
    """For a pool's processes. They pass over SIGUSR1, which a scheduler means for the learner."""
    for number in _STOPPING:
        passed_over = number.name == "SIGUSR1"
        signal.signal(number, (lambda *_: None) if passed_over else lambda *_: action())


@contextlib.contextmanager
def handlers_kept() -> Iterator[None]:
    """Put back the handlers that a library replaces."""
    before = {number: signal.getsignal(number) for number in _STOPPING}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
