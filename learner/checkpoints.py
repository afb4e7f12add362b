"""Which checkpoints a run keeps."""

import contextlib
import dataclasses
from pathlib import Path

from torch import Tensor

from ..policy.checkpoint import BEST, Checkpoint, DamagedError, checkpoint_paths
from ..protocol.system.files import DRAFT_SUFFIX
from .algorithms.trainer import Trainer
from .progress import Progress

_KEPT = 3


class Checkpoints:
    def __init__(self, run: Path, trainer: Trainer, progress: Progress) -> None:
        self._run, self._folder = run, run / "checkpoints"
        self._trainer, self._progress = trainer, progress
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
            stored = Progress.stored(Checkpoint.load(self._folder / BEST).progress).best_return
            if stored is not None and (
                progress.best_return is None or stored > progress.best_return
            ):
                progress.best_return = stored

    def note_best(self) -> None:
        """Remember the policy if its score is the best so far. It is written with `save`."""
        score, best = self._progress.proven_return, self._progress.best_return
        if score is not None and (best is None or score > best):
            self._progress.best_return = score
            self._best = self.snapshot()

    def save(self) -> Path:
        if self._best:
            self._best.save(self._folder / BEST)
            self._best = None
        self._trainer.require_sound()
        path = self._folder / f"step-{self._progress.steps}.safetensors"
        self.snapshot(self._trainer.state).save(path)
        for old in checkpoint_paths(self._run)[_KEPT:]:
            old.unlink()
        return path

    def snapshot(self, trainer_state: dict[str, Tensor] | None = None) -> Checkpoint:
        trainer = self._trainer
        weights = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
        progress = dataclasses.asdict(self._progress)
        return Checkpoint(
            trainer.settings, trainer.model.spaces, weights, trainer_state or {}, progress
        )
