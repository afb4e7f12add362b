"""Which checkpoints a run keeps."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from ..policy.checkpoint import BEST, Checkpoint, DamagedError, checkpoint_paths, of_all_policies
from ..protocol.system.files import DRAFT_SUFFIX
from .algorithms.trainer import Trainer
from .progress import Progress

_KEPT = 3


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
        if not (self._folder / BEST).exists():
            return
        # The stored best may be later, and better, than the checkpoint that a run resumes from.
        with contextlib.suppress(DamagedError):
            stored = Progress.stored(Checkpoint.load(self._folder / BEST).progress)
            returns = [x for x in (stored.best_return, progress.best_return) if x is not None]
            progress.best_return = max(returns, default=None)
            for kind, score in stored.best_scores.items():
                progress.best_scores[kind] = max(score, progress.best_scores.get(kind, score))

    def note_best(self) -> None:
        """Remember the policy if its score is the best so far. It is written with `save`."""
        progress = self._progress
        score, best = progress.proven_return, progress.best_return
        if score is not None and (best is None or score > best):
            progress.best_return = score
            if not (progress.rating or self._trainers[0].settings.eval_env_kwargs):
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
