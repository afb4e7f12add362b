"""Speed against cores, with and without a GPU: where renting more stops paying, and why."""

import dataclasses
from typing import Any

from ...learner.algorithms.named import needs_of
from ..display.numbers import amount, counted
from .forecast import Forecaster, Hardware, progress_rate

_WORTH_DOUBLING = 1.15
_NO_LIMIT = 1e9  # steps/s, for a GPU that nobody has measured


def scaling(here: Forecaster, hardware: Hardware) -> dict[str, Any]:
    """For 1, 2, 4 and so on up to the cores asked about."""
    assert hardware.cores
    counts = [*(1 << i for i in range(64) if 1 << i < hardware.cores), hardware.cores]
    speeds = {"gpu": hardware.learner_speed or (None if here.on_gpu else _NO_LIMIT)}
    speeds = speeds if here.on_gpu else {"cpu": None} | speeds
    rows: list[dict[str, Any]] = [{"cores": cores} for cores in counts]
    advice = {}
    for device, speed in speeds.items():
        other = dataclasses.replace(hardware, learner_speed=speed)
        for row in rows:
            row[device] = here.on(dataclasses.replace(other, cores=row["cores"]))[0].best()
        rates = [progress_rate(row[device]) for row in rows]
        enough = next(i for i, rate in enumerate(rates) if _WORTH_DOUBLING * rate >= max(rates))
        limit, largest = rows[-1][device]["limited_by"], here.on(other)[0]
        share = rows[-1][device]["predicted_steps_per_second"] * largest.learner_seconds
        limit = "learner" if _WORTH_DOUBLING * share > 1 else limit
        if enough == len(rows) - 1 or limit == "cores":
            advice[device] = "more cores still pay"
        else:
            cores = counted(int(counts[enough]), "core")
            advice[device] = f"more than {cores} do not pay. {_remedy(here, device, limit)}"
    return {"scaling": rows, "scaling_advice": advice, "gpu_is_a_bound": speeds["gpu"] == _NO_LIMIT}


def scaling_lines(forecast: dict[str, Any]) -> list[str]:
    labels = {"cpu": "without a GPU", "gpu": "with a GPU"}
    devices = list(forecast["scaling_advice"])
    lines = ["", "cores" + "".join(f"  {'steps/s ' + labels[x]:>21}  limited by" for x in devices)]
    for row in forecast["scaling"]:
        points = (row[device] for device in devices)
        cells = (
            f"  {amount(x['predicted_steps_per_second']):>21}  {x['limited_by']:10}" for x in points
        )
        lines.append(f"{row['cores']:5g}{''.join(cells)}".rstrip())
    lines += [
        f"{labels[x][0].upper()}{labels[x][1:]}, {text}."
        for x, text in forecast["scaling_advice"].items()
    ]
    if forecast["gpu_is_a_bound"]:
        lines.append("The GPU's column is an upper bound. --learner-speed gives it a real speed.")
    return lines


def _remedy(here: Forecaster, device: str, limit: str) -> str:
    settings = here.settings
    if limit == "link":
        return "The link is full; a larger --batch-steps needs less of it"
    if limit != "learner" and settings.max_envs:
        return f"The run widens to {settings.max_envs:,} environments at most; raise --max-envs"
    if limit != "learner":
        return (
            f"Only {settings.env_capacity} environments can be at work; "
            f"--envs {4 * settings.env_capacity} makes room for more"
        )
    needs = needs_of(settings.algo)
    options = ["a GPU"] if device == "cpu" and (here.threads_help or needs.long_replay) else []
    if reuse := needs.reuse(settings):
        options.append(f"--{reuse.name.replace('_', '-')} {reuse.halved:g}")
    return f"The learner is full; try {' or '.join(options or ['a larger --minibatch-steps'])}"
