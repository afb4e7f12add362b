"""A run in progress: the learner's loop, and what happens between its updates."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..learner._device import learner_device
from ..learner._learner import Learner, starting_model
from ..learner._logs import Logs, json_ready
from ..learner._progress import Progress
from ..learner._trainer import Trainer, why_no_graph
from ..policy._checkpoint import Checkpoint
from ..protocol._config import Config
from ..protocol._errors import ConfigError
from ..protocol._messages import SILENCE_SECONDS
from ..protocol._spaces import Spaces
from . import _folder as folder
from ._api import Callback
from ._balancer import Balancer, first_threads
from ._display import Display, amount
from ._evaluator import Evaluator
from ._launchers import Launcher, TetheredPool
from ._monitor import Monitor
from ._signals import StopSignals

SUMMARY_FORMAT = 1
_REPORT_SECONDS = 2.0
_FIRST_JOIN_SECONDS = 60.0
log = logging.getLogger("pronk")


@contextlib.contextmanager
def build_learner(
    config: Config,
    spaces: Spaces,
    run: Path,
    source: Checkpoint | None,
    resumed: bool,
    cpu_share: float,
    started: float,
) -> Iterator[tuple[Learner, str | None]]:
    """Build the learner, and afterwards put torch's global settings back for the caller."""
    with learner_device(config, spaces) as choice, contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        model = starting_model(config, spaces, source)
        torch.set_num_threads(first_threads(config, model, choice.device))
        trainer, progress = Trainer(config, model, choice.device), Progress()
        if source and resumed:
            trainer.optimiser.load(source.trainer)
            progress = Progress(**source.progress)
            progress.resumes += 1
            if config.schedule == "constant":
                trainer.optimiser.learning_rate.fill_(config.learning_rate)
        yield Learner(trainer, progress, run, cpu_share, started), choice.why_no_gpu


class Session:
    def __init__(
        self,
        learner: Learner,
        run: Path,
        display: Display,
        signals: StopSignals,
        callback: Callback | None,
        factory: bytes | None,
        local: TetheredPool | None,
        why_no_gpu: str | None,
    ) -> None:
        self._learner, self._run, self._display = learner, run, display
        self._signals, self._callback, self._local = signals, callback, local
        self.launchers: list[Launcher] = []
        self._monitor = Monitor(learner, why_no_gpu)
        self._balancer = Balancer(learner)
        self._evaluator = Evaluator(learner, run, factory)
        self._logs: Logs | None = None
        self._ending: str | None = None
        self._finished = False
        now = time.monotonic()
        self._next_report = now + _REPORT_SECONDS
        self._next_save = now + learner.config.checkpoint_seconds
        self._local_deadline = now + _FIRST_JOIN_SECONDS

    def run(self, config: Config) -> dict[str, Any]:
        """Train until something ends the run. Return the summary."""
        learner = self._learner
        self._logs = Logs(self._run, config, learner.progress.steps)
        folder.write_config(self._run, config)
        (self._run / folder.SUMMARY).unlink(missing_ok=True)
        self._announce()
        self._signals.defer()
        learner.hub.start()
        try:
            while not (ending := self._reason_to_end()):
                learner.step()
                self._between_updates()
        except Exception:
            with contextlib.suppress(ConfigError, RuntimeError):  # The first error says the most.
                self._finish("error", report=False)
            raise
        self._finished = ending != "signal"
        summary = self._finish(ending, report=True)
        self._display.farewell(summary)
        return summary

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for part in [*self.launchers, self._evaluator, *([self._logs] if self._logs else [])]:
                closing.callback(part.close)
            self._learner.hub.close(finished=self._finished)

    def _reason_to_end(self) -> str | None:
        goal = self._ending or self._learner.goal_reached()
        return goal or ("signal" if self._signals.received else None)

    def _between_updates(self) -> None:
        self._monitor.note_warm()
        if self._signals.received:
            return  # A scheduler signals the pools too, and they are not to be started again.
        for launcher in [*self.launchers, *([self._local] if self._local else [])]:
            launcher.poll()
        now = time.monotonic()
        if now >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            metrics = self._report()
            self._balancer.adjust(self._monitor)
            self._watch_local_pool(now, "local" in metrics["hosts"])
            if self._callback and _says_stop(self._callback(metrics)):
                self._ending = "callback"
        if now >= self._next_save:
            self._learner.timer.enter("save")
            self._learner.save()
            self._next_save = time.monotonic() + self._learner.config.checkpoint_seconds

    def _watch_local_pool(self, now: float, joined: bool) -> None:
        if joined:
            self._local_deadline = now + SILENCE_SECONDS / 2
        elif self._local and now > self._local_deadline:
            self._local_deadline = now + _FIRST_JOIN_SECONDS
            self._local.kill()

    def _report(self) -> dict[str, Any]:
        metrics = json_ready(self._monitor.metrics() | self._evaluator.poll())
        assert self._logs
        self._logs.write(metrics)
        self._display.show(metrics, self._learner.config)
        return metrics

    def _finish(self, ending: str, *, report: bool) -> dict[str, Any]:
        learner, progress = self._learner, self._learner.progress
        if progress.steps or report:
            learner.save()
        if report:
            self._report()
        verdict = self._monitor.overall_verdict()
        summary = {"format": SUMMARY_FORMAT, "env": learner.config.env, "run_dir": str(self._run)}
        summary |= progress.figures() | {
            "steps_per_second": progress.timed_steps / (progress.timed_seconds or float("inf")),
            "best_return": progress.best_return,
            "lag_mean": progress.lag_sum / max(1, progress.version),
            "bottleneck": verdict.bottleneck,
            "verdict": verdict.as_metrics(),
            "stopped_by": ending,
            "device": learner.trainer.device.type,
            "reproducible": learner.hub.reproducible and not progress.resumes,
            "weights_sha256": learner.weights_sha256(),
        }
        folder.write_summary(self._run, summary := json_ready(summary))
        return summary

    def _announce(self) -> None:
        trainer, progress = self._learner.trainer, self._learner.progress
        config = trainer.config
        precision = "bf16" if trainer.bf16 else "float32"
        log.info(
            "%s %s with %s (preset %s), learner on %s in %s. Run folder: %s",
            f"Resuming at {amount(progress.steps)} steps:" if progress.resumes else "Training",
            config.env, config.algo.upper(), config.preset, trainer.device, precision,
            self._run,
        )  # fmt: skip
        if config.deterministic and progress.resumes:
            log.warning(
                "Environments start afresh, so the weights will differ from an unbroken run."
            )
        if trainer.device.type == "cuda" and (why := why_no_graph(config, trainer.model)):
            log.info("The update runs without a CUDA graph, since %s.", why)


def _says_stop(answer: object) -> bool:
    """Only a real True does, since a callback may return anything by accident."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
