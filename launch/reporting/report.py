"""The page."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import msgspec
import numpy as np

from ...system.files import check_output, write_atomically, write_output
from ..display.numbers import amount, duration, score, setting
from ..display.panel import caveats, cost_rows
from ..monitoring.window import ACTOR_PHASES, LEARNER_PHASES
from .charts import COLOURS, GREY, curve_chart, setting_chart
from .curves import band, with_interval
from .ranking import final_values, ranked
from .runs import Run, RunGroup, Sweep, grouped, read_all

_SCORES = {
    "normalised_score": "Normalised score",
    "recent_return": "Return",
    "eval_return": "Evaluation",
    "self_play/rating": "Rating",
    "self_play/win_rate_against_random": "Win rate against random",
}
_TRAINING = {
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "extra_loss": "Extra loss",
    "entropy": "Entropy",
}
_SPEED = {"steps_per_second": "Trained steps per second", "lag": "Lag, in batches"}
_AXES = {"steps": "steps", "seconds": "wall time"}
_MOST_CHARTED, _MOST_UNFOLDED = 24, 6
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
.bar .wait { background: #eee } summary { cursor: pointer; margin-top: 1rem }
.wide { overflow-x: auto } .wide td, .wide th { overflow-wrap: break-word }
"""


def write_report(names: Sequence[str], output: Path | None) -> Path:
    runs, sweeps = read_all(names)
    write = write_output if output else write_atomically
    output = output or (Path(names[0]).expanduser() if len(names) == 1 else Path()) / "report.html"
    check_output(output)
    groups = ranked(grouped(runs))
    parts = [_groups(groups), *map(_sweep, sweeps), "<h2>Scores</h2>"]
    parts += [_charts(groups, _SCORES | _own_numbers(runs)), "<h2>Training</h2>"]
    parts += [_charts(groups, _TRAINING), "<h2>Speed</h2>", _charts(groups, _SPEED)]
    members = [(run, _colour(index)) for index, group in enumerate(groups) for run in group.runs]
    verdicts = "".join(_verdict(*member) for member in members)
    if len(runs) > _MOST_UNFOLDED:
        verdicts = f"<details><summary>Each run's verdicts</summary>{verdicts}</details>"
    envs = dict.fromkeys(setting(run.settings.get("env", "")) for run in runs)
    page = f"""<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>pronk report</title>
<style>{_STYLE}</style><h1>pronk report</h1><p>{escape("; ".join(envs))}</p>{"".join(parts)}
<h2>Runs</h2>{_overview(members)}{verdicts}<h2>Settings</h2>{_settings(runs)}</html>"""
    write(output, page.encode(errors="replace"))
    return output


def _colour(index: int) -> str:
    return COLOURS[index] if index < len(COLOURS) else GREY


def _label(name: str, colour: str) -> str:
    return f'<span style="color:{colour}">■</span> {escape(name)}'


def _groups(groups: Sequence[RunGroup]) -> str:
    columns = {"mean_return": "Return, last 100 episodes"} | _SCORES
    del columns["recent_return"]
    columns = {k: x for k, x in columns.items() if any(len(final_values(g, k)) for g in groups)}
    rows = [
        [
            _label(group.name, _colour(index)),
            str(len(group.runs)),
            *(_estimate(final_values(group, key)) for key in columns),
        ]
        for index, group in enumerate(groups)
    ]
    note = ""
    if any(len(group.runs) > 1 for group in groups):
        note = (
            "<p>Runs that differ only in their seed form a group. Its figures and curves are "
            "interquartile means, with 95% bootstrap intervals.</p>"
        )
    if any(run.settings.get("train_wrappers") for group in groups for run in group.runs):
        note += "<p>Returns count the rewards of train_wrappers. Evaluations leave those out.</p>"
    return _table(["Group", "Runs", *columns.values()], rows) + note


def _estimate(values: np.ndarray) -> str:
    if len(values) < 2:
        return score(values[0]) if len(values) else "-"
    return "{} ({} to {})".format(*(score(float(x)) for x in with_interval(values)))


def _own_numbers(runs: Sequence[Run]) -> dict[str, str]:
    """Those of each task and role, of `log_info` and of a callback, with their titles."""
    titles = {}
    for key in dict.fromkeys(key for run in runs for line in run.lines for key in line):
        if match := re.fullmatch(r"(tasks|agents)/(.*)/recent_return", key):
            titles[key] = f"Return {'in' if match[1] == 'tasks' else 'of'} {match[2]}"
        elif key.startswith(("costs/", "episode/", "info/", "algo/")):
            titles[key] = key
    titles |= {name: name for run in runs for name in run.logged}
    return dict(list(titles.items())[:_MOST_CHARTED])


def _charts(groups: Sequence[RunGroup], titles: dict[str, str]) -> str:
    charts = []
    for y, title in titles.items():
        for x, axis in _AXES.items():
            found = ((band(group.runs, x, y), _colour(index)) for index, group in enumerate(groups))
            if bands := [(each, colour) for each, colour in found if each]:
                chart = curve_chart(bands, x, from_zero=y in _SPEED)
                charts.append(f"<div><h3>{escape(title)} against {axis}</h3>{chart}</div>")
    return f'<div class="charts">{"".join(charts)}</div>'


def _sweep(sweep: Sweep) -> str:
    varied = [name for trial in sweep.trials for name in trial.settings]
    names = list(dict.fromkeys([*sweep.importance, *varied]))
    text = "Too few trials have different scores to say which settings mattered."
    if sweep.importance:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in sweep.importance.items())
        text = f"Which settings mattered, as shares of their importance by PED-ANOVA: {shares}."
    charts = "".join(
        f"<div><h3>Score against {escape(name)}</h3>{setting_chart(name, sweep.trials)}</div>"
        for name in names[:_MOST_CHARTED]
    )
    rows = [
        [
            str(x.number),
            *(escape(setting(x.settings.get(name))) for name in names),
            "-" if x.score is None else score(x.score),
            escape(x.state),
        ]
        for x in sweep.trials
    ]
    table = _table(["Trial", *map(escape, names), "Score", "State"], rows)
    return (
        f"<h2>The sweep in {escape(sweep.run_dir)}</h2><p>{escape(text)} A hollow point is a trial "
        f'that was stopped early.</p><div class="charts">{charts}</div>'
        f"<details><summary>All trials</summary>{table}</details>"
    )


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], marked: Sequence[bool] = ()
) -> str:
    """The cells are HTML already."""
    lines = ["<tr>" + "".join(f"<th>{cell}</th>" for cell in header) + "</tr>"]
    for row, mark in zip(rows, marked or [False] * len(rows), strict=True):
        cells = "".join(f"<td>{cell}</td>" for cell in row)
        lines.append(f'<tr class="differs">{cells}</tr>' if mark else f"<tr>{cells}</tr>")
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def _overview(members: Sequence[tuple[Run, str]]) -> str:
    rows = []
    for run, colour in members:
        m = run.latest
        state = {None: "not finished", "signal": "stopped", "error": "failed"}
        cells = [
            state.get(m.stopped_by, "finished"),
            amount(m.steps),
            duration(m.seconds),
            amount(m.steps_per_second),
            score(m.recent_return),
            "-" if m.eval_return is None else score(m.eval_return),
            _best_evaluation(run),
            m.verdict.learning.state,
            m.bottleneck,
        ]
        rows.append([_label(run.name, colour), *map(escape, cells)])
    header = "Run", "State", "Steps", "Time", "Steps/s", "Recent return", "Latest evaluation"
    return _table([*header, "Evaluation of best", "Learning", "Limit"], rows)


def _best_evaluation(run: Run) -> str:
    mean, interval = run.latest.best_eval_return, run.latest.best_eval_interval
    if mean is None:
        return "-"
    return "{} ({} to {})".format(*map(score, (mean, *interval))) if interval else score(mean)


def _verdict(run: Run, colour: str) -> str:
    verdict = run.latest.verdict
    warnings = *caveats(msgspec.structs.asdict(run.latest)), *verdict.warnings.values()
    parts = [f"<h3>{_label(run.name, colour)}</h3>"]
    parts += [f"<p>{escape(text)}</p>" for text in (verdict.learning.text, verdict.text) if text]
    parts += [f"<p>{escape(f'{key}: {x}')}</p>" for key, x in cost_rows(run.cost_figures)]
    parts += [f'<p class="warning">{escape(text)}</p>' for text in warnings]
    # Lines from before the first step are used only if there are no others.
    lines = [line for line in run.lines if line.get("steps")] or run.lines
    for side, key, phases in (
        ("learner", "learner", LEARNER_PHASES),
        ("actors", "actor", ACTOR_PHASES),
    ):
        times = {phase: sum(x.get(f"{key}_time/{phase}", 0) for x in lines) for phase in phases}
        if (total := sum(times.values())) <= 0:
            continue
        shares = {phase: time / total for phase, time in times.items()}
        spans = (
            f'<span class="{phase}" style="flex-grow:{share:.4f}" title="{phase} {share:.0%}">'
            f"{f'{phase} {share:.0%}' if share > 0.08 else ''}</span>"
            for phase, share in shares.items()
        )
        parts.append(f'<div class="bar"><b>{side}</b>{"".join(spans)}</div>')
    return "".join(parts)


def _settings(runs: Sequence[Run]) -> str:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    values = {
        name: list(
            dict.fromkeys(setting(run.settings[name]) for run in runs if name in run.settings)
        )
        for name in names
    }
    ordered = sorted(
        names, key=lambda name: len(values[name]) == 1
    )  # Those that differ come first.
    rows = [[escape(name), escape("; ".join(values[name]))] for name in ordered]
    return _table(["Setting", "Values"], rows, [len(values[name]) > 1 for name in ordered])
