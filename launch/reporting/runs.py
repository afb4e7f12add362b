"""Reading runs and sweeps for a report, and grouping runs that differ only in their seed."""

import contextlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ...config.fields import ARGUMENTS
from ...config.files import read_settings
from ...config.parsing import parse_setting
from ...config.storing import storable
from ...config.upgrade import upgraded_settings
from ...learner.logs import LOGGED, flat_numbers, metric_lines
from ...protocol.spaces.space import Finite
from ...system.errors import ConfigError
from ...system.files import decode_text
from ..display.numbers import setting
from ..folder import CONFIG, SWEEP, read_summary, require_run, seed_folders

_MOST_POINTS = 500
_NOT_OF_A_GROUP = ("seed", "run_dir", "listen")


class Learning(msgspec.Struct):
    state: str = "-"
    text: str = ""


class _Verdict(msgspec.Struct):
    text: str = "Nothing is measured yet."
    warnings: dict[str, str] = {}
    learning: Learning = msgspec.field(default_factory=Learning)


class TaskFigures(msgspec.Struct):
    mean_return: Finite | None = None
    return_std: Finite | None = None
    best_eval_return: Finite | None = None


class _Limit(msgspec.Struct):
    limit: Finite
    confidence_interval: tuple[Finite, Finite]
    share_over: Finite


class _Figures(msgspec.Struct):
    """What the page's tables take from the summary or a line of metrics."""

    steps: Finite = 0
    seconds: Finite | None = None
    steps_per_second: Finite | None = None
    recent_return: Finite | None = None
    eval_return: Finite | None = None
    best_eval_return: Finite | None = None
    best_eval_interval: tuple[Finite, Finite] | None = None
    broken_episodes: int = 0
    eval_broken_episodes: int = 0
    eval_capped_episodes: int = 0
    failed_evaluations: int = 0
    tasks: dict[str, TaskFigures] = {}
    costs: dict[str, Finite] = {}
    limits: dict[str, _Limit] = {}
    return_curve: list[tuple[Finite, Finite]] = []
    bottleneck: str = "-"
    stopped_by: str | None = None
    verdict: _Verdict = msgspec.field(default_factory=_Verdict)


class SweptTrial(msgspec.Struct):
    number: int
    settings: dict[str, Any]
    state: str
    score: Finite | None


class Sweep(msgspec.Struct):
    trials: list[SweptTrial]
    importance: dict[str, Finite]
    format: int
    run_dir: str = ""


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, Any]
    lines: list[dict[str, float]]
    """The numbers of its metrics, thinned evenly to at most twice _MOST_POINTS lines."""
    logged: list[str]
    latest: _Figures
    """The summary, or else the last line of metrics."""

    @property
    def cost_figures(self) -> dict[str, Any]:
        costs, limits = self.latest.costs, self.latest.limits
        known = {key: msgspec.to_builtins(x) for key, x in limits.items() if key in costs}
        return {"costs": costs, "limits": known}


@dataclass(frozen=True)
class RunGroup:
    name: str
    runs: list[Run]


def read_all(names: Sequence[str]) -> tuple[list[Run], list[Sweep]]:
    """The folder of a sweep or of several seeds stands for its runs too."""
    folders, sweeps = [], []
    for name in _each_once(names):
        if (path := Path(name).expanduser() / SWEEP).is_file():
            sweeps.append(_read_sweep(path))
            folders += sorted(str(config.parent) for config in path.parent.glob(f"*/{CONFIG}"))
        else:
            folders += [*map(str, seed_folders(name))] or [name]
    return [_read(name) for name in _each_once(folders)], sweeps


def _each_once(names: Sequence[str]) -> list[str]:
    return list({os.path.realpath(os.path.expanduser(name)): name for name in names}.values())


def grouped(runs: Sequence[Run]) -> list[RunGroup]:
    """Each group is named by the settings in which the groups differ."""
    tables = [_group_settings(run) for run in runs]
    names = dict.fromkeys(name for table in tables for name in table)
    differing = [name for name in names if len({x[name] for x in tables if name in x}) > 1]
    groups = defaultdict[str, list[Run]](list)
    for run, table in zip(runs, tables, strict=True):
        label = ", ".join(f"{name}={table.get(name, '')}" for name in differing)
        groups[label or table.get("env", "")].append(run)
    return [RunGroup(name, members) for name, members in groups.items()]


def _group_settings(run: Run) -> dict[str, str]:
    table = {k: setting(x) for k, x in run.settings.items() if k not in _NOT_OF_A_GROUP}
    return table | {"device": table.get("device", "auto").partition(":")[0]}  # Any GPU will do.


def _read_sweep(path: Path) -> Sweep:
    try:
        sweep = msgspec.json.decode(decode_text(path.read_bytes()), type=Sweep)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} is damaged ({error}). Repeat the sweep's command.") from None
    if sweep.format != 1:
        raise ConfigError(f"{path} has format {sweep.format}, but this pronk reads 1. Upgrade it.")
    for trial in sweep.trials:  # The file may hold secrets.
        arguments = {k: parse_setting(k, x) for k, x in trial.settings.items() if k in ARGUMENTS}
        trial.settings |= storable(arguments)
    return msgspec.structs.replace(sweep, run_dir=str(path.parent))


def _read(name: str) -> Run:
    folder = require_run(name)
    settings = upgraded_settings(read_settings(folder / CONFIG))
    kept, logged, stride, line, index = [], {}, 1, b"{}", 0

    def keep() -> None:
        with contextlib.suppress(ValueError, TypeError):
            table = json.loads(line)
            table.pop("hosts", None)
            kept.append({sys.intern(key): x for key, x in flat_numbers(table)})
            logged.update(dict.fromkeys(map(str, table.get(LOGGED, ()))))

    for index, (_, line) in enumerate(metric_lines(folder)):  # noqa: B007
        if index % stride == 0:
            keep()
        if len(kept) == 2 * _MOST_POINTS:
            kept[:], stride = kept[::2], 2 * stride
    if stride > 1:
        keep()
    latest = _Figures()
    with contextlib.suppress(ValueError):
        latest = msgspec.convert(read_summary(folder) or json.loads(line), _Figures)
    return Run(name, settings, kept, list(logged), latest)
