"""What a run shows: a live panel on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...config.resolved import Settings
from ...system.errors import printable, shell_word
from .notebook import notebook_cell
from .numbers import amount, duration, score, speed
from .panel import Panel, caveats, evaluated, headline, recent_return, score_rows

if TYPE_CHECKING:
    from rich.live import Live

_LINE_SECONDS = 5.0
log = logging.getLogger("pronk")


class Display(logging.Handler):
    """A context within which pronk's log messages are printed too."""

    def __init__(self, shown: int = logging.INFO) -> None:
        """Above INFO, it shows no progress."""
        super().__init__()
        self._shown, self._quiet = shown, shown > logging.INFO
        self._live: Live | None = None
        on_terminal = bool(sys.stdout and sys.stdout.isatty()) and not self._quiet
        self._terminal = on_terminal and sys.stdout.encoding.lower().startswith("utf")
        self._cell = None if self._quiet else notebook_cell()
        self._next_line = 0.0
        self._said: dict[str, object] = {}
        self._lag = 0.0
        self._panel = Panel()

    def __enter__(self) -> "Display":
        self._log_state = log.level, log.propagate
        log.addHandler(self)
        log.setLevel(self._shown)
        log.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_panel()
        log.removeHandler(self)
        log.setLevel(self._log_state[0])
        log.propagate = self._log_state[1]

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        self._print(record.getMessage(), "yellow" if warning else None, to_stderr=warning)

    def show(self, metrics: Mapping[str, Any], settings: Settings) -> None:
        self._lag = metrics.get("lag", self._lag)  # A line without an update has none.
        if self._cell:
            self._cell.show(self._panel.drawn(metrics, settings, self._lag))
        elif self._terminal:
            with contextlib.suppress(OSError):
                self._show_panel(metrics, settings)
        elif not self._quiet and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self._show_line(metrics)

    def farewell(self, summary: Mapping[str, Any]) -> None:
        panel_said_it = self._live is not None or self._cell is not None
        self._stop_panel()
        for text in caveats(summary):
            log.warning("%s", text)
        if self._quiet:
            return
        run = shell_word(summary["run_dir"])
        stopped = summary["stopped_by"] == "signal"
        lines = [
            f"{'Stopped and saved' if stopped else 'Finished'}: {summary['steps']:,} steps in "
            f"{duration(summary['seconds'])} at {speed(summary)}. " + _final_scores(summary)
        ]
        if summary.get("failed_evaluations") and summary.get("eval_return") is None:
            lines[0] += " No evaluation succeeded."
        if not panel_said_it:
            verdict = summary["verdict"]
            lines += [verdict["text"], *verdict["warnings"].values()]
            lines += [verdict["learning"]["text"]] if "learning" in verdict else []
            lines += [f"{label}: {text}" for label, text in score_rows(summary)]
        if stopped or summary["steps"]:
            lines.append(f"Next: pronk {'resume' if stopped else 'eval'} {run}")
        self._print("\n".join(lines))

    def _show_line(self, m: Mapping[str, Any]) -> None:
        self._print(
            f"{duration(m['seconds'])}  steps {amount(m['steps'])}  "
            f"{speed(m)}  {headline(m)}{evaluated(m)}  "
            f"lag {self._lag:.1f}  learner waits {m['learner_time']['wait']:.0%}  "
            f"actors wait {m['actor_time']['wait']:.0%}  left {duration(m['seconds_left'])}"
        )
        verdict = m["verdict"]
        said = [verdict["text"], *verdict["warnings"].values()]
        self._say_if_new("speed", (verdict["cause"], sorted(verdict["warnings"])), "\n".join(said))
        if (learning := verdict.get("learning")) and learning["cause"]:
            self._say_if_new("learning", learning["cause"], learning["text"])

    def _say_if_new(self, subject: str, topic: object, text: str) -> None:
        if self._said.get(subject) != topic:
            self._said[subject] = topic
            self._print(text)

    def _show_panel(self, metrics: Mapping[str, Any], settings: Settings) -> None:
        from rich.console import Console
        from rich.live import Live

        if self._live is None:  # What the user's code prints goes through this console too.
            console = Console(markup=False, highlight=False, emoji=False)
            self._live = Live(console=console, auto_refresh=False)
            self._live.start()
        self._live.update(self._panel.drawn(metrics, settings, self._lag), refresh=True)

    def _stop_panel(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()
            self._live = None

    def _print(self, text: str, style: str | None = None, *, to_stderr: bool = False) -> None:
        text = printable(text)
        with contextlib.suppress(OSError, ValueError):  # A closed terminal must not end the run.
            if self._live:
                self._live.console.print(text, style=style, soft_wrap=True)
            else:
                print(text, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def _final_scores(summary: Mapping[str, Any]) -> str:
    text = f"Recent return {recent_return(summary)}"
    if (normalised := summary.get("normalised_score")) is not None:
        text = f"Normalised score {normalised:+.2f}, recent return {recent_return(summary)}"
    wrapped = bool(summary.get("returns_include_train_wrappers"))
    text += " with train_wrappers" * wrapped
    if (latest := summary.get("eval_return")) is not None:
        text += f", evaluated {score(latest)}" + " without them" * wrapped
    if (best := summary.get("best_eval_return")) is not None:
        text += f".\nThe best policy scores {score(best)} on fresh held-out episodes"
        if interval := summary.get("best_eval_interval"):
            text += f" (95% confidence: {score(interval[0])} to {score(interval[1])})"
    return f"{text}."


@contextlib.contextmanager
def output_discarded() -> Iterator[None]:
    """Keep what an environment prints, from Python or from C, out of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
