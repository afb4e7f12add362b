"""A sweep's loop: ask Optuna for trials, run them side by side, and tell it their scores."""

import contextlib
import dataclasses
import itertools
import json
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from ...actors.probing.probe import EnvFacts
from ...config.fields import ARGUMENTS, given
from ...config.files import settings_text
from ...config.parsing import parse_setting
from ...config.references import overridden, require_secrets
from ...config.settings import Config, chosen_by_user
from ...config.storing import storable, without_secrets
from ...config.upgrade import RETIRED, without_retired
from ...system.errors import ConfigError, RunError, scrubbed, shell_word
from ...system.files import check_output, write_atomically, write_output
from ...system.imports import shared
from ...system.signals import Interrupted, StopSignals, stopped_by
from .. import folder
from ..display.numbers import counted, score, setting
from ..run import prepare
from ..run.idle import idle_settings
from ..run.scripts import check_scripts
from .journal import mend_journal
from .scores import Scales
from .slots import (
    READINGS,
    RunningTrial,
    Slot,
    core_slots,
    has_large_networks,
    machine_slots,
    rescored,
    run_folder,
)
from .space import Search, first_difference

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend
    from optuna.trial import TrialState
except ImportError:
    raise ConfigError("A sweep needs Optuna. Run: pip install optuna") from None

FORMAT = 1
_JOURNAL = "optuna.log"
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "over_limit": TrialState.PRUNED,  # The sampler then takes it for worse than any complete one.
    "failed": TrialState.FAIL,
}
_ENDED = ("complete", "over_limit")
_KEPT_PERCENT, _TRIALS_BEFORE_PRUNING, _RANDOM_TRIALS = 75.0, 3, 6
log = logging.getLogger("pronk")


def run_sweep(search: Search, output: Path | None, allow: frozenset[str]) -> dict[str, Any]:
    config = search.config
    if output:
        check_output(output)
    require_secrets(given(config))
    prepare.require_own_copies(config, "a sweep")
    with shared(config.code_names), StopSignals():
        with prepare.start_probe(config, 0) as probe:
            prepare.check_evaluation(config, facts := probe.facts(config.stall_seconds), None)
        check_scripts(config, allow)
        search = _with_effect(search, facts)
        defaults = given(prepare.complete(config, facts)) if search.usual else None
        with _sweep_folder(config) as path, _optuna_silenced():
            sweep = _Sweep(search, path, allow)
            if defaults:
                sweep.start_with({name: defaults[name] for name in search.varied})
            sweep.save()
            try:
                sweep.run(lambda: has_large_networks(search, facts))
                sweep.rescore_best()
            except Interrupted as interruption:
                log.warning(
                    "Stopped. To go on, repeat the command with --run-dir %s", shell_word(path)
                )
                raise stopped_by(interruption.number) from None
            result = sweep.save()
    if result["best"] is None:
        raise RunError(f"No trial finished, so there is no best. {result['trials'][0]['problem']}")
    if output:
        best = {name: parse_setting(name, value) for name, value in result["best"].items()}
        settings = overridden(chosen_by_user(config), best)
        settings.pop("run_dir", None)
        write_output(output, settings_text(settings).encode())
    return result


def _with_effect(search: Search, facts: EnvFacts) -> Search:
    """Refuse a setting, fixed or varied, that has no effect whichever values are tried."""
    tried = [{name: x} for name, varied in search.varied.items() for x in varied.values]
    idle: list[dict[str, str]] = []
    for values in [{}] if search.usual else tried:
        with contextlib.suppress(ConfigError):  # That trial will fail, and say why.
            idle.append(
                idle_settings(prepare.complete(search.config_with(values), facts), facts.spaces)
            )
    always = set.intersection(*map(set, idle)) if idle else set[str]()
    if search.usual:
        kept = {name: x for name, x in search.varied.items() if name not in always}
        search = dataclasses.replace(search, varied=kept)
    for name in always & search.varied.keys():
        raise ConfigError(f"{name} is varied, but has no effect, since {idle[0][name]}.")
    if typed := always & prepare.typed_names(search.config):
        prepare.check_settings(search.config, facts, typed)
    return search


class _Sweep:
    def __init__(self, search: Search, path: Path, allow: frozenset[str]) -> None:
        self._search, self._path, self._allow = search, path, allow
        mend_journal(path / _JOURNAL)
        # The folder is locked already, and a lock file would outlive a kill.
        journal = JournalFileBackend(str(path / _JOURNAL), threading.Lock())  # pyright: ignore[reportArgumentType]
        self._study = study = optuna.create_study(
            storage=optuna.storages.JournalStorage(journal),
            study_name="pronk",
            load_if_exists=True,
            direction="maximize",
            pruner=optuna.pruners.PercentilePruner(
                _KEPT_PERCENT,
                n_startup_trials=_TRIALS_BEFORE_PRUNING,
                n_warmup_steps=READINGS // 3,
                n_min_trials=_TRIALS_BEFORE_PRUNING,
            ),
        )
        self._check_same_sweep()
        self._scales = Scales(study, search.config.tasks)
        seed = (search.config.seed + len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        for point in search.grid()[len(study.trials) :]:
            study.enqueue_trial(point)

    def start_with(self, settings: dict[str, Any]) -> None:
        """Make these the first trial's. They need not lie within the ranges."""
        if not self._study.trials:
            self._study.enqueue_trial({}, user_attrs={"settings": settings})

    def run(self, gains_from_a_gpu: Callable[[], bool] = lambda: True) -> None:
        search, study = self._search, self._study
        unfinished = study.get_trials(states=[TrialState.RUNNING])
        left = search.trials - sum(x.state != TrialState.WAITING for x in study.trials)
        trials = itertools.chain(
            (optuna.Trial(study, x._trial_id) for x in unfinished),
            (study.ask() for _ in range(left)),
        )
        count = max(1, left + len(unfinished))
        slots = dict(enumerate(machine_slots(search.config, count, gains_from_a_gpu)))
        log.info(
            "Sweeping %s in %s of %s, %d at a time. Folder: %s",
            ", ".join(search.varied),
            counted(search.trials, "trial"),
            counted(search.seeds, "seed"),
            len(slots),
            self._path,
        )
        running: dict[int, RunningTrial] = {}
        try:
            while True:
                for index, slot in slots.items():
                    while index not in running and (trial := next(trials, None)):
                        if started := self._start(trial, slot):
                            running[index] = started
                if not running:
                    return
                time.sleep(0.1)
                for index, each in list(running.items()):
                    if not (state := each.poll()):
                        continue
                    running.pop(index).close()
                    if state != "gpu_failed":
                        self._end(each.trial, state, each.scores, each.problem, each.excess)
                    elif "device" in search.varied:
                        self._end(each.trial, "failed", each.scores, each.problem)
                    else:
                        trials = itertools.chain([each.trial], trials)
                        slots = self._without_gpu(slots, index, count, each.problem)
        finally:
            for each in running.values():  # All are asked first, so that they save at once.
                each.ask_to_end()
            for each in running.values():
                each.close()

    def rescore_best(self) -> None:
        """The winner's score was the highest of many, so score its runs on fresh episodes too."""
        if not (best := self._best_record()) or self._fresh_score(best) is not None:
            return
        search, scores = self._search, []
        config = search.config_with(self._settings(self._study.trials[best["number"]]))
        for seed in range(config.seed, config.seed + search.seeds):
            if not (run := run_folder(self._path, best["number"], seed)).is_dir():
                return
            log.info("Scoring %s on fresh episodes.", run.name)
            if (finished := rescored(config, seed, run, self._allow)).score is None:
                return log.warning("%s has no fresh score. %s", run.name, finished.problem)
            scores.append(self._scales.number(finished.score))
        self._study.set_user_attr("fresh_scores", {str(best["number"]): fmean(scores)})

    def save(self) -> dict[str, Any]:
        """Write the result so far, for `pronk report`, and return it."""
        trials, best = self._records(), self._best_record()
        for trial in trials:
            trial["runs"] = [str(self._path / name) for name in trial["runs"]]
        result = {
            "format": FORMAT,
            "run_dir": str(self._path),
            "best": best.get("settings"),
            "best_score": best.get("score"),
            "best_fresh_score": self._fresh_score(best),
            "importance": self._importance(),
            "trials": trials,
        }
        result |= {"task_scales": self._scales.by_task} if self._scales.by_task else {}
        write_atomically(self._path / folder.SWEEP, f"{json.dumps(result, indent=2)}\n".encode())
        return result

    def _records(self) -> list[dict[str, Any]]:
        """Those of the trials that have ended, the best first."""
        records = [x.user_attrs["record"] for x in self._study.trials if "record" in x.user_attrs]
        for record in records:  # An earlier release stored secrets too.
            own = record["settings"]
            own |= storable({k: parse_setting(k, x) for k, x in own.items() if k in ARGUMENTS})
        return sorted(
            records,
            key=lambda x: (
                x["state"] not in _ENDED,
                x.get("excess", 0),
                x["score"] is None,
                -(x["score"] or 0),
            ),
        )

    def _best_record(self) -> dict[str, Any]:
        return next((x for x in self._records() if x["state"] in _ENDED), {})

    def _fresh_score(self, record: dict[str, Any]) -> float | None:
        return self._study.user_attrs.get("fresh_scores", {}).get(str(record.get("number")))

    def _without_gpu(
        self, slots: dict[int, Slot], index: int, trials: int, problem: str
    ) -> dict[int, Slot]:
        """The slots once one has lost its GPU. Under `auto`, the cores replace the last GPU."""
        config, device = self._search.config, slots[index].device
        left = {number: slot for number, slot in slots.items() if number != index}
        if not left and config.device != "auto":
            raise RunError(
                f"The sweep has no GPU that works: {problem} To go on, repeat the command with "
                f"--run-dir {shell_word(self._path)}, perhaps with another --device."
            )
        where = "the other GPUs" if left else "the cores"
        log.warning("%s has failed, so trials now run on %s. It said: %s", device, where, problem)
        return left or dict(enumerate(core_slots(config, trials, "cpu")))

    def _start(self, trial: optuna.Trial, slot: Slot) -> RunningTrial | None:
        try:
            config = self._search.config_with(self._settings(trial))
        except ConfigError as error:
            return self._end(trial, "failed", [], str(error))
        if "device" in self._search.varied:
            slot = Slot(slot.cores, config.device)
        return RunningTrial(
            trial, config, self._search.seeds, self._path, slot, self._allow, self._scales.number
        )

    def _settings(self, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
        if fixed := trial.user_attrs.get("settings"):
            return fixed
        return {name: x.suggest(trial, name) for name, x in self._search.varied.items()}

    def _end(
        self, trial: optuna.Trial, state: str, scores: list[float], problem: str, excess: float = 0
    ) -> None:
        settings, first = self._settings(trial), self._search.config.seed
        mean = fmean(scores) if state != "failed" else None
        runs = (run_folder(self._path, trial.number, first + i) for i in range(self._search.seeds))
        trial.set_user_attr(
            "record",
            {
                "number": trial.number,
                "settings": storable(settings),
                "state": state,
                "score": mean,
                "scores": scores,
                "runs": [run.name for run in runs if (run / folder.CONFIG).exists()],
                "problem": scrubbed(problem) or None,
            }
            | ({"excess": excess} if excess else {}),
        )
        self._study.tell(trial, mean if state == "complete" else None, _STATES[state])
        listed = ", ".join(f"{k} {setting(x)}" for k, x in without_secrets(settings).items())
        if state == "failed":
            log.warning("Trial %d (%s) failed. %s", trial.number, listed, problem)
        else:
            how = "scored" if state in _ENDED else "was stopped early, at"
            how = f"broke a limit, and {how}" if state == "over_limit" else how
            log.info("Trial %d (%s) %s %s.", trial.number, listed, how, score(mean))
        self.save()

    def _importance(self) -> dict[str, float]:
        """Trials that were stopped early count too, since they show best what does harm."""
        scored = optuna.create_study(direction="maximize")
        for x in self._study.trials:
            if x.params and (value := x.user_attrs.get("record", {}).get("score")) is not None:
                done = optuna.create_trial(
                    params=x.params, distributions=x.distributions, value=value
                )
                scored.add_trial(done)
        if len({trial.value for trial in scored.trials}) < 2 or len(scored.trials) < 4:
            return {}
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
        return optuna.importance.get_param_importances(scored, evaluator=evaluator)

    def _check_same_sweep(self) -> None:
        asked = self._search.description()
        stored = without_retired(self._study.user_attrs.get("asked", asked))
        if gone := next((x for x in RETIRED if f"vary {x}" in stored), None):
            raise ConfigError(
                f"{self._path} holds a sweep that varied {gone}, which is no longer a setting. "
                "pronk report still shows its trials. For more trials, set another run_dir."
            )
        if name := first_difference(stored, asked):
            raise ConfigError(
                f"{self._path} holds a sweep that differs in {name}. "
                "Repeat its command to go on with it, or set another run_dir."
            )
        self._study.set_user_attr("asked", asked)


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
