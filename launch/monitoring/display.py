"""What a run shows: a live panel on a terminal, and plain lines anywhere else."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...protocol.config.resolved import Settings
from ...protocol.errors import printable, shell_word

if TYPE_CHECKING:
    from rich.live import Live

_LINE_SECONDS = 5.0
_CURVE_POINTS = 48
_BLOCKS = "▁▂▃▄▅▆▇█"
_MOST_HOSTS = 8
log = logging.getLogger("pronk")


def amount(value: float | None) -> str:
    """A count in few characters."""
    if value is None:
        return "-"
    for size, suffix in (1e9, "B"), (1e6, "M"):
        if value >= size:
            return f"{value / size:.2f}{suffix}"
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def score(value: float | None) -> str:
    """A return in the user's units, however large or small."""
    if value is None:
        return "(no episode has ended)"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def size(count: float) -> str:
    for scale, unit in (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


class Display(logging.Handler):
    """A context within which pronk's log messages are printed too."""

    def __init__(self, *, quiet: bool = False) -> None:
        super().__init__()
        self._quiet = quiet
        self._live: Live | None = None
        self._terminal = bool(sys.stdout and sys.stdout.isatty()) and not quiet
        self._next_line = 0.0
        self._said: object = None
        self._lag = 0.0
        self._curve: list[float] = []
        self._stride, self._points = 1, 0

    def __enter__(self) -> "Display":
        self._log_state = log.level, log.propagate
        log.addHandler(self)
        log.setLevel(logging.ERROR if self._quiet else logging.INFO)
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
        if self._terminal:
            with contextlib.suppress(OSError):
                self._show_panel(metrics, settings)
        elif not self._quiet and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self._show_line(metrics)

    def farewell(self, summary: Mapping[str, Any]) -> None:
        if self._quiet:
            return
        panel_said_it = self._live is not None
        self._stop_panel()
        run = shell_word(summary["run_dir"])
        stopped = summary["stopped_by"] == "signal"
        lines = [
            f"{'Stopped and saved' if stopped else 'Finished'}: {summary['steps']:,} steps in "
            f"{duration(summary['seconds'])} at {amount(summary['steps_per_second'])} steps/s. "
            f"Recent return {score(summary['recent_return'])}."
        ]
        if not panel_said_it:
            lines += [summary["verdict"]["text"], *summary["verdict"]["warnings"].values()]
        lines.append(f"Next: pronk resume {run}" if stopped else f"Next: pronk eval {run}")
        self._print("\n".join(lines))

    def _show_line(self, m: Mapping[str, Any]) -> None:
        self._print(
            f"{duration(m['seconds'])}  steps {amount(m['steps'])}  "
            f"{amount(m['steps_per_second'])} steps/s  return {score(m['recent_return'])}  "
            f"lag {self._lag:.1f}  learner waits {m['learner_time']['wait']:.0%}  "
            f"actors wait {m['actor_time']['wait']:.0%}  left {duration(m['seconds_left'])}"
        )
        verdict = m["verdict"]
        if self._said != (topic := (verdict["cause"], sorted(verdict["warnings"]))):
            self._said = topic
            self._print("\n".join([verdict["text"], *verdict["warnings"].values()]))

    def _show_panel(self, m: Mapping[str, Any], settings: Settings) -> None:
        from rich.live import Live
        from rich.panel import Panel
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True)
        for label, text, style in self._rows(m, settings):
            grid.add_row(Text(printable(label)), Text(printable(text), style))
        if self._live is None:
            self._live = Live(auto_refresh=False)
            self._live.start()
        title = Text(printable(settings.env), "bold")
        self._live.update(Panel(grid, title=title, title_align="left", width=100), refresh=True)

    def _rows(self, m: Mapping[str, Any], settings: Settings) -> list[tuple[str, str, str]]:
        budget = f" of {amount(settings.steps)}" if settings.steps else ""
        machine = f"CPU {m['cpu_use']:.0%}   memory {size(m['memory_bytes'])}"
        if "gpu_use" in m:
            machine += f"   GPU {m['gpu_use']:.0%}"
        if "gpu_memory_bytes" in m:
            machine += f"   GPU memory {size(m['gpu_memory_bytes'])}"
        evaluated = f"   evaluated {score(m['eval_return'])}" if "eval_return" in m else ""
        rows = [
            ("steps", f"{amount(m['steps'])}{budget}   {amount(m['steps_per_second'])} steps/s   "
             f"{duration(m['seconds'])} elapsed   {duration(m['seconds_left'])} left", "bold"),
            ("return", f"{score(m['recent_return'])}  {self._spark(m)}{evaluated}", "green"),
            ("lag", f"{self._lag:.1f} batches (limit {settings.max_lag})   "
             f"{amount(m['dropped_steps'])} steps dropped", ""),
            ("learner", _phases(m["learner_time"]), ""),
            ("actors", _phases(m["actor_time"]), ""),
            ("machine", machine, ""),
        ]  # fmt: skip
        for name, host in list(m["hosts"].items())[:_MOST_HOSTS]:
            parked = f" (+{host['parked_actors']} parked)" if host["parked_actors"] else ""
            envs = counted(host["envs_per_actor"], "env")
            layout = f"{counted(host['actors'], 'actor')}{parked} x {envs}"
            rows.append((name[:16], f"{layout}   {amount(host['steps_per_second'])} steps/s", ""))
        if len(m["hosts"]) > _MOST_HOSTS:
            rows.append(("", f"and {len(m['hosts']) - _MOST_HOSTS} more hosts", ""))
        rows.append(("verdict", m["verdict"]["text"], "cyan"))
        return rows + [("", text, "yellow") for text in m["verdict"]["warnings"].values()]

    def _spark(self, metrics: Mapping[str, Any]) -> str:
        """The whole run's return in a few characters, thinned as the run grows."""
        if (value := metrics["recent_return"]) is None:
            return ""
        if self._points % self._stride == 0:
            self._curve.append(value)
        self._points += 1
        if len(self._curve) > _CURVE_POINTS:
            self._curve, self._stride = self._curve[::2], 2 * self._stride
        low, span = min(self._curve), max(self._curve) - min(self._curve) or 1.0
        return "".join(_BLOCKS[round((x - low) / span * (len(_BLOCKS) - 1))] for x in self._curve)

    def _stop_panel(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()
            self._live = None

    def _print(self, text: str, style: str | None = None, *, to_stderr: bool = False) -> None:
        text = printable(text)
        with contextlib.suppress(OSError, ValueError):  # A closed terminal must not end the run.
            if self._live:
                self._live.console.print(
                    text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True
                )
            else:
                print(text, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def _phases(shares: Mapping[str, float]) -> str:
    shown = (item for item in shares.items() if item[1] >= 0.005 or item[0] == "wait")
    return "   ".join(f"{phase} {share:.0%}" for phase, share in shown)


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
