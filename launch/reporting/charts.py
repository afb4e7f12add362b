"""The report's charts, as SVG."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..display.numbers import setting
from .curves import Band
from .runs import SweptTrial

GREY = "#c4c4c4"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c564b")
_STYLE: Any = {"svg.fonttype": "none", "font.family": "sans-serif", "text.parse_math": False}


def curve_chart(bands: Sequence[tuple[Band, str]], x: str, *, from_zero: bool) -> str:
    """Each band comes with its colour, and the first is drawn on top."""

    def draw(axes: Any) -> None:
        for band, colour in reversed(bands):
            marker, width = "." if len(band.x) < 20 else "", 0.8 if colour == GREY else 1.4
            axes.plot(band.x, band.middle, color=colour, linewidth=width, marker=marker)
            if colour != GREY and (band.high > band.low).any():
                axes.fill_between(
                    band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0
                )
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if from_zero:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])

    return _svg(x, draw)


def setting_chart(name: str, trials: Sequence[SweptTrial]) -> str:
    """Each trial's score against its value. One that was stopped early is hollow."""
    scored = [trial for trial in trials if trial.score is not None]
    values: list[Any] = [trial.settings.get(name) for trial in scored]
    numeric = all(type(value) in (int, float) for value in values) and len(set(values)) > 4

    def draw(axes: Any) -> None:
        places = values
        if not numeric:
            labels = list(dict.fromkeys(map(setting, sorted(values, key=_order))))
            places = [labels.index(setting(value)) for value in values]
            axes.set_xticks(range(len(labels)), labels)
            axes.margins(x=0.2)
        elif 0 < 10 * min(values) < max(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        faces = [COLOURS[0] if trial.state == "complete" else "white" for trial in scored]
        axes.scatter(
            places, [trial.score for trial in scored], c=faces, edgecolors=COLOURS[0], zorder=2
        )
        axes.set_ylabel("score")

    return _svg(name, draw)


def _order(value: Any) -> tuple[float, int, str]:
    """Numbers by size, and then the rest by length, which puts 64,64 before 256,256."""
    text = setting(value)
    return value if type(value) in (int, float) else math.inf, len(text), text


def _svg(x_label: str, draw: Callable[[Any], None]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(6, 2.8))
        axes = figure.add_axes((0.12, 0.17, 0.85, 0.77), xlabel=x_label)
        draw(axes)
        axes.grid(color="#eee")
        axes.spines[["top", "right"]].set_visible(False)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]
