"""Where a line of metrics goes: metrics.jsonl, TensorBoard and perhaps Weights & Biases."""

import codecs
import contextlib
import itertools
import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..config.fields import given
from ..config.resolved import Settings
from ..config.storing import without_secrets
from ..system.errors import ConfigError
from ..system.files import appending, write_atomically
from .scores.evaluation import Evaluation

FORMAT = 1
METRICS, DROPPED_METRICS = "metrics.jsonl", "metrics-dropped.jsonl"
LOGGED = "logged"
"""The key under which a line lists the names of a callback's own numbers."""
EVALUATION = ("eval_return", "eval_at_steps")
_LONGEST_LINE = 1 << 24


class _Steps(msgspec.Struct):
    steps: float


def metric_lines(run: Path, name: str = METRICS) -> Iterator[tuple[float, bytes]]:
    """Each line's steps and text, without any that a crash or a running writer left unfinished."""
    decoder = msgspec.json.Decoder(_Steps)
    with contextlib.suppress(FileNotFoundError), open(run / name, "rb") as file:
        while line := file.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8):
            try:
                steps = decoder.decode(line).steps
            except (ValueError, RecursionError):
                continue
            yield steps, line.rstrip() + b"\n"


def json_ready(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Logs:
    def __init__(self, run: Path, settings: Settings, steps: int) -> None:
        """What was logged after `steps` describes work that a resumed run has lost.

        Those lines move to a file of their own.
        """
        self._run, self._first_steps = run, steps
        # Starting W&B may fail, so it comes before any file is changed.
        self._wandb: Any = _start_wandb(run, settings) if settings.wandb else None
        dropped = (line for at, line in metric_lines(run) if at > steps)
        if first := next(dropped, None):
            earlier = (line for _, line in metric_lines(run, DROPPED_METRICS))
            write_atomically(run / DROPPED_METRICS, itertools.chain(earlier, [first], dropped))
        write_atomically(run / METRICS, (line for at, line in metric_lines(run) if at <= steps))
        self._events = run / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._evaluated_at: int | None = None

    def write(self, metrics: Mapping[str, Any], evaluations: Sequence[Evaluation] = ()) -> None:
        """Of the `evaluations` since the last line, each earlier one gets a copy of this line."""
        for each in evaluations:
            if each.steps != metrics.get("eval_at_steps"):
                own: dict[str, Any] = {"eval_return": each.mean, "eval_at_steps": each.steps}
                if tasks := metrics.get("tasks"):
                    pairs = zip(tasks.items(), each.means, strict=True)
                    own["tasks"] = {name: x | {"eval_return": mean} for (name, x), mean in pairs}
                self._write({**metrics, **own}, only_evaluation=True)
        self._write(metrics)

    def _write(self, metrics: Mapping[str, Any], *, only_evaluation: bool = False) -> None:
        line = json.dumps({"format": FORMAT} | json_ready(metrics))
        numbers = dict(flat_numbers(metrics))
        points = [] if only_evaluation else [(metrics["steps"], numbers)]
        # Each line repeats the latest evaluation. A plot gets it once, at the policy's steps.
        evaluation = {name: numbers.pop(name) for name in EVALUATION if name in numbers}
        if evaluation and metrics["eval_at_steps"] != self._evaluated_at:
            self._evaluated_at = metrics["eval_at_steps"]
            points.insert(0, (metrics["eval_at_steps"], evaluation))
        with appending(self._run / METRICS) as file:
            file.write(f"{line}\n".encode())
        with appending(self._events) as file:
            for steps, table in points:
                self._write_events(file, steps, table)
        for steps, table in points if self._wandb else ():
            self._wandb.log(table | {"steps": steps})

    def close(self) -> None:
        if self._wandb:
            self._wandb.finish()

    def _write_events(self, file: Any, steps: int, numbers: dict[str, float]) -> None:
        # Imported late, to keep it out of start-up.
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        event, summary = event_pb2.Event, summary_pb2.Summary  # pyright: ignore
        events = []
        if not file.tell():
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # pyright: ignore
            events += [event(file_version="brain.Event:2")]
            events += [event(step=self._first_steps + 1, session_log=restart)]
        values = [summary.Value(tag=tag, simple_value=value) for tag, value in numbers.items()]
        events.append(event(step=steps, summary=summary(value=values)))
        for item in events:
            item.wall_time = time.time()
            RecordWriter(file).write(item.SerializeToString())


def flat_numbers(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flat_numbers(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and abs(value) < 1e38:
            yield f"{prefix}{key}", value


def _start_wandb(run: Path, settings: Settings) -> Any:
    try:
        import wandb
    except ImportError:
        raise ConfigError("wandb is set, but not installed. Run: pip install wandb") from None
    try:
        session = wandb.init(
            project=settings.wandb,
            name=run.name,
            group=run.name,
            dir=run,
            config=without_secrets(given(settings)),
            reinit="create_new",  # The calling program may have a run of its own.
            # Its metadata holds the program's command line, and so any secret on that.
            settings=wandb.Settings(console="off", silent=True, x_disable_meta=True),
        )
    except wandb.Error as error:
        raise ConfigError(
            f"Weights & Biases did not start: {error} Log in, or set WANDB_MODE=offline."
        ) from None
    session.define_metric("*", step_metric="steps")
    return session
