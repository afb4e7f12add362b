"""One run of a sweep. This is the process in which it trains."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...protocol.config.settings import Config
from ...protocol.errors import ConfigError, RunError
from ...protocol.system.child import as_child
from ..folder import CONFIG
from ..run.run import resume_run, start_run
from .messages import SAVE_SECONDS, Finished, Orders, Reading


def score_of(figures: dict[str, Any], *, held_out: bool) -> float | None:
    """Ratings cannot be compared between runs, so self-play is scored against random."""
    if held_out:
        return figures.get("best_eval_return", figures.get("eval_return"))
    if "self_play" in figures:
        return figures["self_play"]["win_rate_against_random"]
    return figures.get("mean_return")


def train(orders: Orders, send: Callable[[object], None]) -> None:
    held_out = bool(orders.settings["eval_env_kwargs"])

    def report(metrics: dict[str, Any]) -> None:
        left, score = metrics["seconds_left"], score_of(metrics, held_out=held_out)
        if left is not None and score is not None:
            total = metrics["steps"] + left * metrics["steps_per_second"]
            steps = metrics["eval_at_steps"] if held_out else metrics["steps"]
            send(Reading(steps / (total or 1), score))

    os.sched_setaffinity(0, orders.cores)
    run, level = Path(orders.settings["run_dir"]), logging.WARNING
    try:
        config = Config(**orders.settings)
        if (run / CONFIG).exists():
            allow = orders.allow | config.user_modules  # The sweep's own command names these.
            outcome = resume_run(run, {"device": config.device}, report, shown=level, allow=allow)
        else:
            outcome = start_run(config, report, shown=level, allow=orders.allow)
    except (ConfigError, RunError) as error:
        return send(Finished(None, str(error)))
    if not outcome.signal:
        score = score_of(outcome.summary, held_out=held_out)
        problem = f"No {'evaluation' if held_out else 'episode'} ended; see {run}."
        send(Finished(score, problem if score is None else ""))


if __name__ == "__main__":
    with as_child("pronk-trial", SAVE_SECONDS) as (parent, given_orders):
        train(given_orders, parent.send)
