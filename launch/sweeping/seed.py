"""One of a run's several seeds. This is the process in which it trains."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from ...config.settings import Config
from ...system.child import as_child
from ...system.errors import ConfigError, RunError
from ...system.machine import keep_to_cores
from ..run.run import resume_run, start_run
from .messages import SAVE_SECONDS, SeedOrders


class _Forwarding(logging.Handler):
    def __init__(self, send: Callable[[object], None]) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(("warning", record.getMessage()))


def train(orders: SeedOrders, channel_send: Callable[[object], None]) -> None:
    def send(message: object) -> None:
        with contextlib.suppress(OSError):  # The parent has hung up, and the run must still save.
            channel_send(message)

    def report(metrics: dict[str, Any]) -> None:
        send(("progress", (metrics["steps"], metrics["recent_return"])))

    logging.getLogger("pronk").addHandler(_Forwarding(send))
    options: dict[str, Any] = {"shown": logging.WARNING, "allow": orders.allow}
    try:
        if orders.resumed:
            options["replay_calls"] = orders.replay_calls
            outcome = resume_run(orders.resumed, orders.settings, report, **options)
        else:
            outcome = start_run(Config(**orders.settings), report, **options)
    except (ConfigError, RunError) as error:
        return send(
            ("end", (ConfigError if isinstance(error, ConfigError) else RunError)(str(error)))
        )
    send(("end", RunError("A signal stopped it.") if outcome.signal else outcome.summary))


if __name__ == "__main__":
    with as_child("pronk-seed", SAVE_SECONDS) as (parent, given_orders):
        keep_to_cores(given_orders.cores)
        train(given_orders, parent.send)
