"""Which checkpoints a run keeps."""

import dataclasses
import json
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from ..policy.checkpoint import BEST, Checkpoint, DamagedError, checkpoint_paths, of_all_policies
from ..protocol.config.fields import storable
from ..protocol.config.resolved import Settings
from ..protocol.system.files import DRAFT_SUFFIX
from .algorithms.trainer import Trainer
from .progress import Progress

_KEPT = 3
_OF_RETURNS = ("env", "env_kwargs", "wrappers")
_OF_THE_BEST = (*_OF_RETURNS, "eval_env_kwargs", "self_play")
log = logging.getLogger("pronk")


def resumed_progress(source: Checkpoint, settings: Settings) -> Progress:
    """A checkpoint's counters, without the returns of an environment that has since changed."""
    progress = Progress.stored(source.progress)
    if _first_change(_OF_RETURNS, source.settings, settings):
        progress.forget_returns()
    return progress


def _first_change(names: Sequence[str], then: Settings, now: Settings) -> str | None:
    def text(settings: Settings, name: str) -> str:  # As text, a NaN equals itself.
        return json.dumps(storable({name: getattr(settings, name)}), sort_keys=True)

    return next((name for name in names if text(then, name) != text(now, name)), None)


class Checkpoints:
    def __init__(self, run: Path, trainers: Sequence[Trainer], progress: Progress) -> None:
        self._run, self._folder = run, run / "checkpoints"
        self._trainers, self._progress = trainers, progress
        self._best: Checkpoint | None = None
        self._folder.mkdir(exist_ok=True)
        for draft in self._folder.glob(f".*{DRAFT_SUFFIX}"):
            draft.unlink()
        # A resumed run passed these over as damaged. They must not count among those kept.
        for path in checkpoint_paths(run):
            if int(path.stem.removeprefix("step-")) > progress.steps:
                path.rename(path.with_suffix(".damaged"))
        if (stored := self._stored_best()) is None:
            progress.best_scores.clear()
            if self._return_decides:
                progress.best_return = None
            return
        # The stored best may be later, and better, than the checkpoint that a run resumes from.
        returns = [x for x in (stored.best_return, progress.best_return) if x is not None]
        progress.best_return = max(returns, default=None)
        for kind, score in stored.best_scores.items():
            progress.best_scores[kind] = max(score, progress.best_scores.get(kind, score))

    @property
    def _return_decides(self) -> bool:
        return not (self._progress.rating or self._trainers[0].settings.eval_env_kwargs)

    def _stored_best(self) -> Progress | None:
        """One that is damaged, or was scored in another way, is set aside."""
        if not (path := self._folder / BEST).exists():
            return None
        try:
            best = Checkpoint.load(path)
        except DamagedError as error:
            aside = path.rename(path.with_suffix(".damaged"))
            log.warning("%s It is kept as %s, and a new best is chosen.", error, aside.name)
            return None
        if name := _first_change(_OF_THE_BEST, best.settings, self._trainers[0].settings):
            aside = path.rename(path.with_stem(f"best-until-{self._progress.steps}"))
            log.warning("%s has changed, so a new best is chosen. The old one is %s.", name, aside)
            return None
        return Progress.stored(best.progress)

    def note_best(self) -> None:
        """Remember the policy if its score is the best so far. It is written with `save`."""
        progress = self._progress
        score, best = progress.proven_return, progress.best_return
        if score is not None and (best is None or score > best):
            progress.best_return = score
            if self._return_decides:
                self._best = self.snapshot()
        if progress.rating and progress.rating.proven:
            self.offer_best("rating", progress.rating.value, self.snapshot)

    def offer_best(self, kind: str, score: float, policy: Callable[[], Checkpoint]) -> None:
        """The same, for a run in which something other than the training return decides."""
        scores = self._progress.best_scores
        if score > scores.get(kind, -math.inf):
            scores[kind], chosen = score, policy()
            record = chosen.progress | {"best_scores": dict(scores)}
            self._best = dataclasses.replace(chosen, progress=record)

    def save(self) -> Path:
        if self._best:
            self._best.save(self._folder / BEST)
            self._best = None
        for trainer in self._trainers:
            trainer.require_sound()
        path = self._folder / f"step-{self._progress.steps}.safetensors"
        self.snapshot(of_all_policies(trainer.state for trainer in self._trainers)).save(path)
        for old in checkpoint_paths(self._run)[_KEPT:]:
            old.unlink()
        return path

    def snapshot(self, trainer_state: dict[str, Tensor] | None = None) -> Checkpoint:
        first = self._trainers[0]
        weights = of_all_policies(trainer.model.state_dict() for trainer in self._trainers)
        return Checkpoint(
            first.settings, first.model.spaces, {name: x.clone() for name, x in weights.items()},
            trainer_state or {}, self._progress.record(),
        )  # fmt: skip
