"""A sweep's loop: ask Optuna for trials, run them side by side, and tell it their scores."""

import contextlib
import itertools
import json
import logging
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from ...protocol.config.fields import given, parse_setting, storable
from ...protocol.config.files import settings_text
from ...protocol.config.settings import Config, chosen_by_user
from ...protocol.errors import ConfigError, RunError, shell_word
from ...protocol.system.files import check_output, write_atomically, write_output
from ...protocol.system.imports import shared
from ...protocol.system.signals import Interrupted, StopSignals, stopped_by
from .. import folder
from ..display.numbers import counted, score, setting
from ..run import prepare
from .slots import READINGS, RunningTrial, Slot, machine_slots, run_folder
from .space import Search

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend
    from optuna.trial import TrialState
except ImportError:
    raise ConfigError("A sweep needs Optuna. Run: pip install optuna") from None

FORMAT = 1
_JOURNAL = "optuna.log"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_OF_THE_MACHINE = ("run_dir", "device", "actors", "learner_threads", "stall_seconds")
_KEPT_PERCENT, _TRIALS_BEFORE_PRUNING, _RANDOM_TRIALS = 75.0, 3, 6
log = logging.getLogger("pronk")


def run_sweep(search: Search, output: Path | None, allow: frozenset[str]) -> dict[str, Any]:
    config = search.config
    if output:
        check_output(output)
    with shared(config.code_names), StopSignals():
        with prepare.start_probe(config, 0) as probe:
            prepare.check_evaluation(config, probe.facts(config.stall_seconds), None)
        with _sweep_folder(config) as path, _optuna_silenced():
            sweep = _Sweep(search, path, allow)
            sweep.save()
            try:
                sweep.run()
            except Interrupted as interruption:
                log.warning(
                    "Stopped. To go on, repeat the command with --run-dir %s", shell_word(path)
                )
                raise stopped_by(interruption.number) from None
            result = sweep.save()
    if result["best"] is None:
        raise RunError(f"No trial finished, so there is no best. {result['trials'][0]['problem']}")
    if output:
        settings = _with_varied(chosen_by_user(config), result["best"])
        settings.pop("run_dir", None)
        write_output(output, settings_text(settings).encode())
    return result


class _Sweep:
    def __init__(self, search: Search, path: Path, allow: frozenset[str]) -> None:
        self._search, self._path, self._allow = search, path, allow
        # The folder is locked already, and a lock file would outlive a kill.
        journal = JournalFileBackend(str(path / _JOURNAL), threading.Lock())  # pyright: ignore[reportArgumentType]
        self._study = study = optuna.create_study(
            storage=optuna.storages.JournalStorage(journal), study_name="pronk",
            load_if_exists=True, direction="maximize",
            pruner=optuna.pruners.PercentilePruner(
                _KEPT_PERCENT, n_startup_trials=_TRIALS_BEFORE_PRUNING,
                n_warmup_steps=READINGS // 3, n_min_trials=_TRIALS_BEFORE_PRUNING,
            ),
        )  # fmt: skip
        self._check_same_sweep()
        seed = (search.config.seed + len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        for point in search.grid()[len(study.trials) :]:
            study.enqueue_trial(point)

    def run(self) -> None:
        search, study = self._search, self._study
        unfinished = study.get_trials(states=[TrialState.RUNNING])
        left = search.trials - sum(x.state != TrialState.WAITING for x in study.trials)
        trials = itertools.chain(
            (optuna.Trial(study, x._trial_id) for x in unfinished),
            (study.ask() for _ in range(left)),
        )
        slots = machine_slots(search.config, max(1, left + len(unfinished)))
        log.info(
            "Sweeping %s in %s of %s, %d at a time. Folder: %s", ", ".join(search.varied),
            counted(search.trials, "trial"), counted(search.seeds, "seed"), len(slots), self._path,
        )  # fmt: skip
        running: dict[int, RunningTrial] = {}
        try:
            while True:
                for index, slot in enumerate(slots):
                    while index not in running and (trial := next(trials, None)):
                        if started := self._start(trial, slot):
                            running[index] = started
                if not running:
                    return
                time.sleep(0.1)
                for index, each in list(running.items()):
                    if state := each.poll():
                        running.pop(index).close()
                        self._end(each.trial, state, each.scores, each.problem)
        finally:
            for each in running.values():
                each.close()

    def save(self) -> dict[str, Any]:
        """Write the result so far, for `pronk report`, and return it."""
        trials = [x.user_attrs["record"] for x in self._study.trials if "record" in x.user_attrs]
        trials.sort(
            key=lambda x: (x["state"] != "complete", x["score"] is None, -(x["score"] or 0))
        )
        best = trials[0] if trials and trials[0]["state"] == "complete" else {}
        for trial in trials:
            trial["runs"] = [str(self._path / name) for name in trial["runs"]]
        result = {
            "format": FORMAT, "run_dir": str(self._path), "best": best.get("settings"),
            "best_score": best.get("score"), "importance": self._importance(), "trials": trials,
        }  # fmt: skip
        write_atomically(self._path / folder.SWEEP, f"{json.dumps(result, indent=2)}\n".encode())
        return result

    def _start(self, trial: optuna.Trial, slot: Slot) -> RunningTrial | None:
        try:
            config = Config(**_with_varied(given(self._search.config), self._settings(trial)))
        except ConfigError as error:
            return self._end(trial, "failed", [], str(error))
        if "device" in self._search.varied:
            slot = Slot(slot.cores, config.device)
        return RunningTrial(trial, config, self._search.seeds, self._path, slot, self._allow)

    def _settings(self, trial: optuna.Trial) -> dict[str, Any]:
        return {name: x.suggest(trial, name) for name, x in self._search.varied.items()}

    def _end(self, trial: optuna.Trial, state: str, scores: list[float], problem: str) -> None:
        settings, first = self._settings(trial), self._search.config.seed
        mean = fmean(scores) if state != "failed" else None
        runs = (run_folder(self._path, trial.number, first + i) for i in range(self._search.seeds))
        trial.set_user_attr("record", {
            "number": trial.number, "settings": storable(settings), "state": state, "score": mean,
            "scores": scores, "runs": [run.name for run in runs if (run / folder.CONFIG).exists()],
            "problem": problem or None,
        })  # fmt: skip
        self._study.tell(trial, mean if state == "complete" else None, _STATES[state])
        listed = ", ".join(f"{name} {setting(value)}" for name, value in settings.items())
        if state == "failed":
            log.warning("Trial %d (%s) failed. %s", trial.number, listed, problem)
        else:
            how = "scored" if state == "complete" else "was stopped early, at"
            log.info("Trial %d (%s) %s %s.", trial.number, listed, how, score(mean))
        self.save()

    def _importance(self) -> dict[str, float]:
        """Trials that were stopped early count too, since they show best what does harm."""
        scored = optuna.create_study(direction="maximize")
        for x in self._study.trials:
            if (value := x.user_attrs.get("record", {}).get("score")) is not None:
                done = optuna.create_trial(
                    params=x.params, distributions=x.distributions, value=value
                )
                scored.add_trial(done)
        if len({trial.value for trial in scored.trials}) < 2 or len(scored.trials) < 4:
            return {}
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
        return optuna.importance.get_param_importances(scored, evaluator=evaluator)

    def _check_same_sweep(self) -> None:
        search = self._search
        fixed = {k: x for k, x in chosen_by_user(search.config).items() if k not in _OF_THE_MACHINE}
        varied = {f"vary {k}": [type(x).__name__, x.values] for k, x in search.varied.items()}
        asked = {name: repr(x) for name, x in (fixed | varied | {"seeds": search.seeds}).items()}
        stored = self._study.user_attrs.get("asked", asked)
        if changed := sorted(
            name for name in asked | stored if asked.get(name) != stored.get(name)
        ):
            raise ConfigError(
                f"{self._path} holds a sweep that differs in {changed[0]}. "
                "Repeat its command to go on with it, or set another run_dir."
            )
        self._study.set_user_attr("asked", asked)


def _with_varied(fixed: dict[str, Any], varied: dict[str, Any]) -> dict[str, Any]:
    """A varied table, such as `env_kwargs`, adds to the fixed one."""
    settings = dict(fixed)
    for name, stored in varied.items():
        value = parse_setting(name, stored)
        settings[name] = fixed.get(name, {}) | value if isinstance(value, dict) else value
    return settings


@contextlib.contextmanager
def _sweep_folder(config: Config) -> Iterator[Path]:
    path = folder.create(config, "sweep-")
    if (path / folder.CONFIG).exists():
        raise ConfigError(f"{path} holds a run, not a sweep. Set another run_dir.")
    with folder.locked(path):
        yield path


@contextlib.contextmanager
def _optuna_silenced() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(level)
