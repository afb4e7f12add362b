"""`pronk report`: one self-contained page about one or more runs."""

import contextlib
import io
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import msgspec
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ...learner.logs import metric_lines
from ...protocol.errors import ConfigError
from ...protocol.spaces.space import Finite
from ...protocol.system.files import check_output, decode_text, write_atomically
from ..folder import CONFIG, read_summary, require_run
from .display import amount, duration, score
from .window import ACTOR_PHASES, LEARNER_PHASES

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MOST_POINTS = 1000
_CHARTS = (
    ("Return against steps", "steps", "recent_return"),
    ("Return against wall time", "seconds", "recent_return"),
    ("Trained steps per second", "seconds", "steps_per_second"),
    ("Lag, in batches", "steps", "lag"),
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 2rem; font-size: 1.15rem } h3 { font-size: 1rem; margin: 1rem 0 0 }
table { border-collapse: collapse; width: 100% } td, th { text-align: left; padding: .25rem .6rem;
       border-bottom: 1px solid #e4e4e4; overflow-wrap: anywhere }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)) }
svg { width: 100%; height: auto } .differs { background: #fff6dc } .warning { color: #9a5b00 }
.bar { display: flex; margin: .2rem 0; font-size: 13px; white-space: nowrap }
.bar b { flex: 0 0 4.5rem; font-weight: normal } .bar span { overflow: hidden; text-indent: .4rem;
       background: #bcd9ec; border-right: 1px solid white; flex-basis: 0 }
.bar .wait { background: #eee }
"""


class _Verdict(msgspec.Struct):
    text: str = "Nothing is measured yet."
    warnings: dict[str, str] = {}


class _Figures(msgspec.Struct):
    """What the page reads from a line of metrics or the summary."""

    steps: Finite = 0
    seconds: Finite | None = None
    steps_per_second: Finite | None = None
    recent_return: Finite | None = None
    lag: Finite | None = None
    bottleneck: str = "-"
    stopped_by: str | None = None
    learner_time: dict[str, Finite] = {}
    actor_time: dict[str, Finite] = {}
    verdict: _Verdict = msgspec.field(default_factory=_Verdict)


@dataclass(frozen=True)
class _Run:
    name: str
    colour: str
    settings: dict[str, Any]
    metrics: list[_Figures]
    """Thinned evenly to at most twice _MOST_POINTS."""
    latest: _Figures
    """The summary, or else the last line of metrics."""
    shares: dict[str, dict[str, float]]
    """For each side, the summed shares of time in each phase. Start-up counts only if it is all."""

    @property
    def label(self) -> str:
        return f'<span style="color:{self.colour}">■</span> {escape(self.name)}'


def write_report(names: Sequence[str], output: Path | None) -> Path:
    runs = [_read(name, _COLOURS[index % len(_COLOURS)]) for index, name in enumerate(names)]
    output = output or (require_run(names[0]) if len(names) == 1 else Path()) / "report.html"
    check_output(output)
    charts = "".join(f"<div><h3>{t}</h3>{_chart(runs, x, y)}</div>" for t, x, y in _CHARTS)
    page = f"""<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>pronk report</title>
<style>{_STYLE}</style><h1>pronk report</h1>{_overview(runs)}<div class="charts">{charts}</div>
<h2>What limits each run, and where the time went</h2>{"".join(map(_verdict, runs))}
<h2>Settings</h2>{_settings(runs)}</html>"""
    write_atomically(output, page.encode(errors="replace"))
    return output


def _read(name: str, colour: str) -> _Run:
    folder = require_run(name)
    try:
        settings = tomllib.loads(decode_text((folder / CONFIG).read_bytes()))
    except ValueError as error:
        raise ConfigError(f"{folder / CONFIG} is damaged: {error}") from None
    kept, stride, latest = [], 1, _Figures()
    shares = {side: defaultdict[str, float](float) for side in ("learner", "actors")}
    decoder = msgspec.json.Decoder(_Figures)
    for index, (_, line) in enumerate(metric_lines(folder)):
        with contextlib.suppress(ValueError):
            latest = decoder.decode(line)
            kept += [latest] * (index % stride == 0)
            if len(kept) == 2 * _MOST_POINTS:
                kept, stride = kept[::2], 2 * stride
            for side, times in ("learner", latest.learner_time), ("actors", latest.actor_time):
                for phase in times.keys() & {*LEARNER_PHASES, *ACTOR_PHASES}:
                    shares[side][phase] += times[phase] * (1 if latest.steps else 1e-9)
    kept += [latest] * (stride > 1)
    with contextlib.suppress(ValueError):
        latest = msgspec.convert(summary, _Figures) if (summary := read_summary(folder)) else latest
    return _Run(name, colour, settings, kept, latest, dict(shares))


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], marked: Sequence[bool] = ()
) -> str:
    """The cells are HTML already."""
    lines = ["<tr>" + "".join(f"<th>{cell}</th>" for cell in header) + "</tr>"]
    for row, mark in zip(rows, marked or [False] * len(rows), strict=True):
        cells = "".join(f"<td>{cell}</td>" for cell in row)
        lines.append(f'<tr class="differs">{cells}</tr>' if mark else f"<tr>{cells}</tr>")
    return f"<table>{''.join(lines)}</table>"


def _overview(runs: Sequence[_Run]) -> str:
    rows = []
    for run in runs:
        m = run.latest
        state = {None: "not finished", "signal": "stopped", "error": "failed"}
        cells = [
            run.settings.get("env"), state.get(m.stopped_by, "finished"),
            amount(m.steps), duration(m.seconds), amount(m.steps_per_second),
            score(m.recent_return), m.bottleneck,
        ]  # fmt: skip
        rows.append([run.label, *(escape(str(cell)) for cell in cells)])
    header = "Run", "Environment", "State", "Steps", "Time", "Steps/s", "Recent return", "Limit"
    return _table(header, rows)


def _chart(runs: Sequence[_Run], x: str, y: str) -> str:
    with matplotlib.rc_context({"svg.fonttype": "none", "font.family": "sans-serif"}):
        figure = Figure(figsize=(6, 3.1), layout="constrained")
        axes = figure.add_subplot(xlabel=x)
        for run in runs:
            points = [(getattr(m, x), getattr(m, y)) for m in run.metrics]
            points = [point for point in points if None not in point]
            marker = "." if len(points) < 20 else ""
            axes.plot(*zip(*points, strict=True), color=run.colour, linewidth=1.4, marker=marker)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if y != "recent_return":
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.grid(color="#eee")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(
            text := io.StringIO(),
            format="svg",
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _verdict(run: _Run) -> str:
    verdict = run.latest.verdict
    parts = [f"<h3>{run.label}</h3><p>{escape(verdict.text)}</p>"]
    parts += [f'<p class="warning">{escape(text)}</p>' for text in verdict.warnings.values()]
    for side, phases in ("learner", LEARNER_PHASES), ("actors", ACTOR_PHASES):
        if not (total := sum(run.shares[side].values())):
            continue
        shares = {phase: run.shares[side][phase] / total for phase in phases}
        spans = (
            f'<span class="{phase}" style="flex-grow:{share:.4f}" title="{phase} {share:.0%}">'
            f"{f'{phase} {share:.0%}' if share > 0.08 else ''}</span>"
            for phase, share in shares.items()
        )
        parts.append(f'<div class="bar"><b>{side}</b>{"".join(spans)}</div>')
    return "".join(parts)


def _settings(runs: Sequence[_Run]) -> str:
    names = [
        name for name in dict.fromkeys(k for r in runs for k in r.settings) if name != "format"
    ]
    values = {name: [str(run.settings.get(name, "")) for run in runs] for name in names}
    names.sort(key=lambda name: len(set(values[name])) == 1)  # Those that differ come first.
    rows = [[escape(name), *map(escape, values[name])] for name in names]
    differs = [len(set(values[name])) > 1 for name in names]
    return _table(["Setting", *(run.label for run in runs)], rows, differs)
