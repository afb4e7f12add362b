"""`pronk tune`: measure the parts, fit the model, and confirm it with short real runs."""

import dataclasses
import functools
import json
import logging
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from ...config.fields import given
from ...config.files import settings_text
from ...config.settings import Config, chosen_by_user
from ...learner.algorithms.named import needs_of
from ...learner.device.choice import threads_help
from ...learner.start import starting_models
from ...learner.trainer import Trainer
from ...policy.weights import weights_layout
from ...system.errors import ConfigError, shell_word
from ...system.files import check_output, write_output
from ...system.machine import usable_cores
from ..display.display import output_discarded
from ..display.numbers import amount, counted, size
from ..monitoring.threads import first_threads
from ..run import prepare
from ..run.memory import settings_and_device
from ..run.run import start_run
from .forecast import Forecaster, Hardware
from .measure import measure_actor, measure_learner
from .scaling import scaling, scaling_lines

_PART_SECONDS = 2.5
_CONFIRM_SECONDS = 8.0
_MOST_RUNS = 4
_LONGEST_CONFIRM_SECONDS = 40.0
_NOT_FOR_TRIALS = dict(
    steps=10**15,
    seconds=None,
    stop_at_return=None,
    listen=None,
    hosts=(),
    cluster=None,
    wandb=None,
    eval_seconds=None,
    eval_steps=None,
    imitate=None,
    eval_env_kwargs={},
    init_from=None,
)


def tune_command(config: Config, hardware: Hardware, output: Path | None, *, as_json: bool) -> None:
    prepare.require_own_copies(config, "tune")
    if output:
        check_output(output)
    with output_discarded():
        result = tune(config, hardware)
    if output:
        settings = chosen_by_user(config)
        chosen = result["forecast"] or result
        settings |= {name: chosen[name] for name in ("actors", "envs_per_actor")}
        write_output(output, settings_text(settings).encode())
    print(json.dumps(result) if as_json else _text(result, output))


def tune(asked: Config, hardware: Hardware) -> dict[str, Any]:
    _say("Measuring the simulator, inference, encoding and the update, each alone...")
    forecaster = _measure(asked)
    runs = _climb(forecaster)
    forecaster = _refit(forecaster, runs)
    if (refitted := forecaster.best()["actors"]) not in [run["actors"] for run in runs]:
        runs.append(_confirm(forecaster, refitted))
    fastest = max(run["progress"] for run in runs)
    best = forecaster.best()
    if fastest:
        good = [run for run in runs if run["progress"] >= 0.97 * fastest]
        best = forecaster.point(good[0]["actors"], good[0]["envs_per_actor"])
        best["steps_per_second"] = good[0]["steps_per_second"]
    curve = forecaster.curve()
    full = [p["actors"] for p in curve if p["limited_by"] == "learner"]
    forecast = None
    if hardware != Hardware():
        other, assumptions = forecaster.on(hardware)
        forecast = other.sizing() | {"assumptions": assumptions}
        forecast |= scaling(forecaster, hardware) if hardware.cores else {}
    parts = forecaster.large
    return best | {
        "env": asked.env_name,
        "cores": forecaster.cores,
        "seconds_per_step": {
            "simulator": parts.simulator,
            "inference": parts.inference + parts.weights,
            "encode": parts.encode,
            "update": forecaster.learner_seconds,
        },
        "learner_steps_per_second": 1 / forecaster.learner_seconds,
        "learner_saturates_at_actors": min(full, default=None),
        "balancing_samples_per_step": _balancing_ratio(forecaster, best),
        "curve": curve,
        "runs": [
            {name: run[name] for name in ("actors", "envs_per_actor", "steps_per_second")}
            for run in runs
        ],
        "forecast": forecast,
    }


def _balancing_ratio(forecaster: Forecaster, best: dict[str, Any]) -> float | None:
    """The `samples_per_step` at which the learner just keeps up with these actors."""
    settings = forecaster.settings
    if not needs_of(settings.algo).long_replay:
        return None
    envs = best["envs_per_actor"]
    pipeline = forecaster.pipeline(envs, best["actors"])
    supply = pipeline.limits(best["actors"], envs, forecaster.cores)["actors"]
    return float(f"{settings.samples_per_step / forecaster.learner_seconds / supply:.2g}")


def _measure(asked: Config) -> Forecaster:
    with prepare.start_probe(asked, prepare.TRIAL_SECONDS) as probe:
        facts = probe.facts(asked.stall_seconds)
        trial = probe.trial(asked.stall_seconds)
    prepare.check_settings(asked, facts, prepare.typed_names(asked))
    sized = functools.partial(prepare.complete, asked, facts)
    if trial is None or not trial.steps:
        raise ConfigError(f"{asked.env_name} did not finish a step. pronk check says more.")
    torch.set_num_threads(1)
    with settings_and_device(sized, facts.spaces) as (settings, choice):
        group = settings.envs_per_actor
        sizes = [group] * 2 if group else [1, min(settings.envs, 16)]
        model, *_ = models = starting_models(settings, facts.spaces, None)
        small, large = (
            measure_actor(settings, models, n, _PART_SECONDS, trial.step_seconds) for n in sizes
        )
        weights = weights_layout(settings, models).size
        torch.set_num_threads(first_threads(settings, model, choice.device))
        learner = measure_learner(Trainer(settings, model, choice.device), _PART_SECONDS)
    return Forecaster(
        settings,
        small,
        large,
        learner.seconds,
        learner.cpu,
        threads_help(model) and choice.device.type == "cpu",
        weights,
        learner.device_memory,
        usable_cores(),
        on_gpu=choice.device.type == "cuda",
    )


def _climb(forecaster: Forecaster) -> list[dict[str, Any]]:
    """Run the predicted best, then more actors while that pays, or else fewer."""
    actors, most = forecaster.best()["actors"], len(forecaster.curve())
    runs = [_confirm(forecaster, actors)]
    while actors < most and len(runs) < _MOST_RUNS:
        actors = min(most, max(actors + 1, round(1.5 * actors)))
        runs.append(_confirm(forecaster, actors))
        if runs[-1]["progress"] < 1.03 * runs[-2]["progress"]:
            break
    first = runs[0]
    if first["actors"] > 1 and first is max(runs, key=lambda run: run["progress"]):
        runs.append(_confirm(forecaster, int(0.7 * first["actors"])))
    return runs


def _confirm(forecaster: Forecaster, actors: int) -> dict[str, Any]:
    config, envs = forecaster.settings, forecaster.envs_per_actor(actors)
    _say(f"Confirming {counted(actors, 'actor')} x {counted(envs, 'env')} with a short run...")
    lines: list[dict[str, Any]] = []

    def enough(metrics: dict[str, Any]) -> bool:
        lines.append(metrics)
        warm = [line for line in lines if line["batches"] >= 2]
        measured = metrics["seconds"] - warm[0]["seconds"] if warm else 0.0
        done = measured >= _CONFIRM_SECONDS - 1 and metrics["batches"] >= 6
        return done or metrics["seconds"] > _LONGEST_CONFIRM_SECONDS

    with tempfile.TemporaryDirectory(prefix="pronk-") as folder:
        settings: dict[str, Any] = _NOT_FOR_TRIALS | dict(
            actors=actors, envs_per_actor=envs, run_dir=folder
        )
        outcome = start_run(Config(**given(config) | settings), enough, shown=logging.ERROR)
    if outcome.signal:
        raise KeyboardInterrupt
    rate = outcome.summary["steps_per_second"]
    figures = {
        "steps_per_second": rate,
        "progress": rate / forecaster.point(actors)["steps_needed"],
    }
    return lines[-1] | {"actors": actors, "envs_per_actor": envs} | figures


def _refit(forecaster: Forecaster, runs: list[dict[str, Any]]) -> Forecaster:
    """Take from the real runs what cannot be measured alone: sharing, and memory.

    The learner's cost is a mean of the runs that kept it busy, as the fastest was partly lucky.
    """
    run = max(runs, key=lambda run: run["steps_per_second"])
    host = run["hosts"].get("local", {"actors": 0, "actor_memory_bytes": 0})
    envs_memory = run["envs_per_actor"] * forecaster.large.memory // forecaster.large.envs
    forecaster = dataclasses.replace(
        forecaster,
        base_memory=run["memory_bytes"] - host["actors"] * host["actor_memory_bytes"],
        actor_memory=max(0, host["actor_memory_bytes"] - envs_memory),
    )
    busy = [r for r in runs if r["steps_per_second"] and r["learner_time"]["wait"] <= 0.5]
    if not busy:
        return forecaster
    if forecaster.threads_help:
        cpu = statistics.fmean(
            r["cpu_use"] * forecaster.cores / r["steps_per_second"]
            - forecaster.pipeline(r["envs_per_actor"]).actor_cpu
            for r in busy
        )
        return dataclasses.replace(forecaster, learner_cpu=max(forecaster.learner_cpu, cpu))
    seconds = statistics.fmean(
        (1 - r["learner_time"]["wait"]) / r["steps_per_second"] for r in busy
    )
    cpu = forecaster.learner_cpu * seconds / forecaster.learner_seconds
    return dataclasses.replace(forecaster, learner_seconds=seconds, learner_cpu=cpu)


def _text(result: dict[str, Any], output: Path | None) -> str:
    costs = ", ".join(f"{k} {1e6 * x:,.1f} µs" for k, x in result["seconds_per_step"].items())
    lines = [f"One step of {result['env']} costs: {costs}.", ""]
    lines.append(
        "actors  envs each  predicted steps/s  measured  steps needed  memory    limited by"
    )
    measured = {run["actors"]: run["steps_per_second"] for run in result["runs"]}
    for point in result["curve"]:
        if (count := point["actors"]) in measured or count.bit_count() == 1:
            lines.append(
                f"{count:6}  {point['envs_per_actor']:9}  "
                f"{amount(point['predicted_steps_per_second']):>17}  "
                f"{amount(measured.get(count)):>8}  {point['steps_needed']:11.1f}x  "
                f"{size(point['predicted_memory_bytes']):8}  {point['limited_by']}"
            )
    full, speed = result["learner_saturates_at_actors"], amount(result["learner_steps_per_second"])
    where = f"saturates at {counted(full, 'actor')}" if full else "is never saturated here"
    lines += ["", f"The learner can train {speed} steps/s, and {where}."]
    if ratio := result["balancing_samples_per_step"]:
        lines.append(f"At --samples-per-step {ratio:g} it would just keep up with the best layout.")
    lines.append(
        f"Best here: --actors {result['actors']} --envs-per-actor {result['envs_per_actor']}, "
        f"which ran at {amount(result.get('steps_per_second'))} steps/s"
    )
    if f := result["forecast"]:
        hours = f", {f['hours']:.2g} hours for the step budget" if f["hours"] else ""
        lines += [
            "",
            f"Forecast (not measured) for {f['cores']:g} cores, with "
            f"{counted(f['actors'], 'actor')} x {counted(f['envs_per_actor'], 'env')}:",
            f"  {amount(f['predicted_steps_per_second'])} steps/s, "
            f"limited by {f['limited_by']}{hours}",
            f"  RAM {size(f['predicted_memory_bytes'])}; "
            f"with a GPU, {size(f['gpu_memory_bytes'])} on it",
            f"  remote actors would send {f['upstream_mbps']:.2g} Mbit/s in all, and each host "
            f"receive {f['downstream_mbps_per_host']:.2g} Mbit/s",
            *(f"  assumes that {assumption}" for assumption in f["assumptions"]),
            *(scaling_lines(f) if "scaling" in f else ()),
        ]
    return "\n".join(
        lines
        + ([f"Wrote {output}. Use it: pronk train --config {shell_word(output)}"] if output else [])
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
