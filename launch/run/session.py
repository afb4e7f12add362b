"""A run in progress: the learner's loop, and what happens between its updates."""

import contextlib
import errno
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from ...actors.probing.probe import QUICK_STEPS
from ...config.fields import given
from ...config.references import hidden_arguments
from ...config.resolved import Settings
from ...config.storing import without_secrets
from ...learner.checkpoints import Checkpoints
from ...learner.league import League
from ...learner.logs import Logs, json_ready
from ...learner.outliers import OutlierWarnings
from ...learner.scores.curve import mean_points
from ...learner.scores.episode_file import EpisodeFile
from ...learner.scores.evaluation import chooses_best
from ...learner.trainer import why_no_graph
from ...protocol.wire.messages import SILENCE_SECONDS
from ...system.errors import CallError, RunError
from ...system.files import WriteError
from ...system.signals import Interrupted, StopSignals
from .. import folder
from ..cluster.pools import Launcher, LocalPool
from ..display.display import Display
from ..display.numbers import amount
from ..monitoring.balancer import Balancer
from ..monitoring.monitor import Monitor
from ..monitoring.threads import thread_trials
from ..playing.evaluator import Evaluator
from .assembly import Parts
from .control import Callback, Steering
from .idle import idle_settings
from .prepare import missing_key

Result = TypeVar("Result")
SUMMARY_FORMAT = 1
_REPORT_SECONDS = 2.0
_WAIT_SECONDS = 0.02
_FIRST_JOIN_SECONDS = 60.0
log = logging.getLogger("pronk")


class Session:
    def __init__(
        self,
        parts: Parts,
        run: Path,
        display: Display,
        signals: StopSignals,
        callback: Callback | None,
        local: LocalPool | None,
        *,
        zero_sum: bool = False,
    ) -> None:
        learner, self._server = parts.learner, parts.server
        self._learner, self._run, self._display = learner, run, display
        self._signals, self._local = signals, local
        self._steering = Steering(callback, learner, parts.server, self._save)
        self.launchers: list[Launcher] = []
        self._checkpoints = Checkpoints(run, learner.trainers, learner.progress)
        self._monitor = Monitor(learner, parts.server, parts.why_no_gpu, zero_sum=zero_sum)
        self._balancer = Balancer(learner.trainer, parts.server.want_actors)
        self._evaluator = Evaluator(learner.settings, run, self._checkpoints, learner.progress)
        self._outliers = [OutlierWarnings(trainer) for trainer in learner.trainers]
        trainer = learner.trainer
        self._threads = thread_trials(learner.settings, trainer.model, trainer.device)
        self._last_batch = learner.progress.version, time.monotonic()
        self._league = None
        if learner.settings.self_play:
            snapshot, share = self._checkpoints.snapshot, parts.server.share_snapshots
            self._league = League(run, learner.settings, learner.progress, snapshot, share)
        self._logs: Logs | None = None
        self._episodes: EpisodeFile | None = None
        self._finished = self._a_host_has_worked = self._has_waited = False
        now = time.monotonic()
        self._next_report = now + _REPORT_SECONDS
        self._next_save = now + learner.settings.checkpoint_seconds
        self._local_deadline = now + _FIRST_JOIN_SECONDS

    def run(self, settings: Settings) -> dict[str, Any]:
        """Train until something ends the run. Return the summary."""
        learner = self._learner
        self._logs = Logs(self._run, settings, learner.progress.steps)
        roles, progress = learner.trainer.model.spaces.roles, learner.progress
        self._episodes = EpisodeFile(self._run, settings, roles, progress.episodes)
        progress.watch_episodes(self._episodes.add)
        folder.write_config(
            self._run, settings, idle_settings(settings, learner.trainer.model.spaces)
        )
        (self._run / folder.SUMMARY).unlink(missing_ok=True)
        self._announce()
        self._signals.defer()
        self._server.start()
        try:
            _despite_a_lack_of_files(self._evaluator.poll)
            while not (ending := self._reason_to_end()):
                if self._evaluator.is_behind:
                    self._wait_for_evaluation()
                else:
                    learner.step()
                _despite_a_lack_of_files(self._between_updates)
            if ending != "signal" and (chooses_best(settings) or settings.eval_steps):
                self._save()
                self._evaluator.finish(lambda: self._signals.received is not None)
                # If a signal cut the last evaluation short, `resume` will do it.
                ending = "signal" if self._signals.received else ending
        except BaseException as error:
            if isinstance(error, CallError):
                self._steering.withdraw(error.method)
            if not isinstance(error, Interrupted):  # A second Ctrl-C does not wait for a save.
                # A failure to save must not hide the first error.
                with contextlib.suppress(Exception):
                    _despite_a_lack_of_files(lambda: self._finish("error", report=False))
            raise
        self._finished = ending != "signal"
        summary = _despite_a_lack_of_files(lambda: self._finish(ending, report=True))
        self._display.farewell(summary)
        return summary

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for part in [*self.launchers, self._evaluator, *([self._logs] if self._logs else [])]:
                closing.callback(part.close)
            self._server.close(finished=self._finished)

    def _reason_to_end(self) -> str | None:
        if self._steering.stopped:
            return "callback"
        goal = self._learner.progress.goal_reached(self._learner.settings)
        return goal or ("signal" if self._signals.received else None)

    def _wait_for_evaluation(self) -> None:
        if not self._has_waited:
            log.warning("Training waits for evaluations. Raise eval_steps, or lower eval_episodes.")
        self._has_waited = True
        time.sleep(_WAIT_SECONDS)

    def _between_updates(self) -> None:
        self._checkpoints.note_best()
        self._monitor.note_warm()
        if self._signals.received:
            return  # A scheduler signals the pools too, and they are not to be started again.
        for part in *self.launchers, self._evaluator, self._local, self._league:
            if part:
                part.poll()
        now = time.monotonic()
        self._try_threads(now)
        if now >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            metrics = self._metrics()
            self._balancer.adjust(self._monitor)
            self._watch_local_pool(now, metrics["hosts"].get("local"))
            self._watch_launchers(metrics["hosts"])
            self._steering.report(metrics, self._write)
        if now >= self._next_save:
            self._learner.timer.enter("save")
            self._save()
            self._next_save = time.monotonic() + self._learner.settings.checkpoint_seconds

    def _try_threads(self, now: float) -> None:
        (version, then), progress = self._last_batch, self._learner.progress
        if self._threads and progress.version > version:
            self._last_batch = progress.version, now
            if progress.timed_steps:
                self._threads.note(now - then)
                torch.set_num_threads(self._threads.threads)

    def _save(self) -> Path:
        self._learner.progress.counts = self._server.snapshot().counts
        if self._episodes:
            self._episodes.flush()
        return self._checkpoints.save()

    def _watch_local_pool(self, now: float, figures: dict[str, Any] | None) -> None:
        if self._local and figures:
            self._local_deadline = now + SILENCE_SECONDS / 2
            if figures["steps_per_second"]:
                self._local.has_worked()
        elif self._local and now > self._local_deadline:
            self._local_deadline = now + _FIRST_JOIN_SECONDS
            self._local.kill()

    def _watch_launchers(self, hosts: dict[str, Any]) -> None:
        """Launchers may fail for good, as long as the run has another source of steps."""
        self._a_host_has_worked |= any(host["steps_per_second"] for host in hosts.values())
        if hosts or self._local:
            return
        if any(each.hopeless(has_worked=self._a_host_has_worked) for each in self.launchers):
            raise RunError(
                "No host's pool stays up; the lines above say why. Each host needs pronk at "
                f"{sys.executable}, a way to this host's port, and for SSH a login by key."
            )

    def _warn_of_unseen_info(self, *, refuse: bool = False) -> None:
        """Only a run's first part may refuse, since a later one cannot know what that saw."""
        settings = self._learner.settings
        while self._learner.unseen_info:
            key = self._learner.unseen_info.pop()
            if key not in settings.info.measured:
                log.warning(
                    "log_info asks for %r, but info has held no number under that key.", key
                )
            elif refuse:
                raise missing_key(settings, key)
            elif not self._learner.progress.resumes:
                log.warning("%s", missing_key(settings, key))

    def _metrics(self, *, last: bool = False) -> dict[str, Any]:
        for outliers in self._outliers:
            outliers.warn()
        progress = self._learner.progress
        if self._learner.warm and (progress.episodes >= 100 or progress.steps >= 100_000):
            self._warn_of_unseen_info(refuse=not (progress.resumes or last))
        return json_ready(self._monitor.metrics(last=last))

    def _write(self, metrics: dict[str, Any]) -> None:
        assert self._logs and self._episodes
        self._episodes.flush()
        self._logs.write(metrics, self._evaluator.take_ended())
        self._display.show(metrics, self._learner.settings)

    def _finish(self, ending: str, *, report: bool) -> dict[str, Any]:
        learner, progress = self._learner, self._learner.progress
        if progress.steps and not report:
            with contextlib.suppress(RunError):  # The summary may still be written.
                self._save()
        if report:
            self._save()
            self._write(self._metrics(last=True))
            if progress.steps:
                self._warn_of_unseen_info()
        summary = {
            "format": SUMMARY_FORMAT,
            "env": learner.settings.env_name,
            "run_dir": str(self._run),
        }
        summary |= (
            progress.figures()
            | progress.best_figures()
            | self._monitor.conclusion()
            | {
                "steps_per_second": progress.steps_per_second,
                "lag_mean": progress.lag_sum / max(1, progress.version),
                "stopped_by": ending,
                "device": learner.trainer.device.type,
                "reproducible": self._server.snapshot().reproducible and not progress.resumes,
                "weights_sha256": learner.weights_sha256(),
                "returns_include_train_wrappers": bool(learner.settings.train_wrappers),
                "return_curve": mean_points(progress.return_curves),
            }
        )
        folder.write_summary(self._run, summary := json_ready(summary))
        return summary

    def _announce(self) -> None:
        trainer, progress = self._learner.trainer, self._learner.progress
        settings = trainer.settings
        precision = "bf16" if trainer.algorithm.passes.encoding.bf16 else "float32"
        log.info(
            "%s %s with %s (preset %s), learner on %s in %s. Run folder: %s",
            f"Resuming at {amount(progress.steps)} steps:" if progress.resumes else "Training",
            settings.env_name,
            settings.algo if ":" in settings.algo else settings.algo.upper(),
            settings.preset,
            trainer.device,
            precision,
            self._run,
        )
        for model in (x.model for x in self._learner.trainers if any(x.model.structure)):
            log.info("The network %s.", model.structure.described(model.spaces))
        if settings.steps and not progress.resumes:
            log.info("%s", _beyond_the_budget(settings, settings.steps))
        if hidden := hidden_arguments(without_secrets(given(settings))):
            names = ", ".join(f"{name} in {setting}" for setting, name, _ in hidden)
            log.info("These are taken for secrets, and are not stored: %s.", names)
        if settings.train_wrappers:
            log.info("Returns count the rewards of train_wrappers. Evaluations leave those out.")
        if settings.deterministic and progress.resumes:
            log.warning(
                "Environments start afresh, so the weights will differ from an unbroken run."
            )
        if trainer.device.type == "cuda" and (why := why_no_graph(settings)):
            log.info("The update runs without a CUDA graph, since %s.", why)


def _beyond_the_budget(settings: Settings, steps: int) -> str:
    extras = [f"up to {QUICK_STEPS} random steps that tried the environment"]
    if settings.dials_in:
        extras = ["the unrolls that simulators have under way at the end"]
    if rest := -steps % settings.batch_steps:
        extras.insert(0, f"{rest:,} steps that fill the last batch")
    if settings.eval_seconds or settings.eval_steps or chooses_best(settings):
        extras.append(f"{settings.eval_episodes} episodes or more for each evaluation")
    return f"Outside the budget of {steps:,} steps: {', and '.join(extras)}."


def _despite_a_lack_of_files(action: Callable[[], Result]) -> Result:
    """A burst of connections can take every descriptor, until the gate has hung up on them."""
    deadline = time.monotonic() + SILENCE_SECONDS
    while True:
        try:
            return action()
        except (OSError, WriteError) as error:
            if error.errno != errno.EMFILE or time.monotonic() > deadline:
                raise
        time.sleep(0.05)
