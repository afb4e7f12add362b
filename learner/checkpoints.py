"""Which checkpoints a run keeps."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from torch import Tensor

from ..config.references import same_but_for_secrets
from ..config.resolved import Settings
from ..config.storing import storable
from ..policy.checkpoint import BEST, Checkpoint, DamagedError, checkpoint_paths, of_all_policies
from ..system.files import DRAFT_SUFFIX, remove
from .data.replay_files import replay_folder
from .progress import Progress
from .scores.contest import Contest, Standing
from .scores.evaluation import Evaluation, chooses_best
from .trainer import Trainer

_KEPT = 3
_OF_RETURNS = ("env", "env_kwargs", "wrappers", "train_wrappers", "opponent", "limit")
_OF_THE_BEST = (*_OF_RETURNS, "eval_env_kwargs", "self_play")
log = logging.getLogger("pronk")


class Evaluated(NamedTuple):
    policy: Checkpoint
    evaluation: Evaluation | None
    """Its evaluation on the fixed seeds, if it has had one."""


def resumed_progress(source: Checkpoint, settings: Settings) -> Progress:
    """A checkpoint's counters, without the returns of an environment that has since changed."""
    progress = Progress.stored(source.progress)
    if _first_change(_OF_RETURNS, source.settings, settings):
        progress.forget_returns()
    if _first_change(_OF_THE_BEST, source.settings, settings):
        progress.evaluation = progress.peak_evaluation = None
    return progress


def _first_change(names: Sequence[str], then: Settings, now: Settings) -> str | None:
    def text(settings: Settings, name: str) -> str:  # As text, a NaN equals itself.
        return json.dumps(storable({name: getattr(settings, name)}), sort_keys=True)

    def same(name: str) -> bool:
        values = getattr(then, name), getattr(now, name)
        return text(then, name) == text(now, name) or same_but_for_secrets(name, *values)

    return next((name for name in names if not same(name)), None)


class Checkpoints:
    """`best` is the latest policy, unless an earlier one has beaten it beyond noise."""

    def __init__(self, run: Path, trainers: Sequence[Trainer], progress: Progress) -> None:
        self._run, self._folder = run, run / "checkpoints"
        self._trainers, self._progress = trainers, progress
        self._held_out = chooses_best(trainers[0].settings)
        self._contest = Contest[Checkpoint](progress.curves, progress.excess_at)
        self._written: Checkpoint | None = None
        self._chosen: Evaluated | None = None
        self.champion: Evaluated | None = None
        """The policy with the highest held-out evaluation. One from disk may still lack a score."""
        self._folder.mkdir(exist_ok=True)
        for draft in self._folder.glob(f".*{DRAFT_SUFFIX}"):
            draft.unlink()
        # A resumed run passed these over as damaged. They must not count among those kept.
        for path in checkpoint_paths(run):
            if int(path.stem.removeprefix("step-")) > progress.steps:
                path.replace(path.with_suffix(".damaged"))
        progress.best_return, progress.best_scores, progress.best_evaluation = None, {}, None
        if stored := self._stored_best():
            self._take_up(stored)
        for policy, trainer in enumerate(trainers):
            trainer.algorithm.load_files(replay_folder(run, policy), resumed=progress.steps > 0)

    def _take_up(self, best: Checkpoint) -> None:
        """The stored best is the one to beat. It may be later than the checkpoint resumed from."""
        then, self._written = Progress.stored(best.progress), best
        if not self._held_out:
            if len(then.best_choosing) == len(self._progress.curves):
                score = then.best_scores.get("rating", then.best_return)
                self._contest.champion = best, Standing(then.best_choosing, score, then.best_excess)
        elif then.evaluation and then.evaluation.steps == then.steps:
            self.champion = self._chosen = Evaluated(best, then.evaluation)
        # It was chosen as the best, but was scored on other seeds.
        elif "eval_return" in then.best_scores:
            self.champion = self._chosen = Evaluated(best, None)

    def _stored_best(self) -> Checkpoint | None:
        """One that is damaged, or was scored in another way, is set aside."""
        if not (path := self._folder / BEST).exists():
            return None
        try:
            best = Checkpoint.load(path)
        except DamagedError as error:
            aside = path.replace(path.with_suffix(".damaged"))
            log.warning("%s It is kept as %s, and a new best is chosen.", error, aside.name)
            return None
        name = _first_change(_OF_THE_BEST, best.settings, self._trainers[0].settings)
        same_calls = Progress.stored(best.progress).call_arguments == self._progress.call_arguments
        if name := name or (None if same_calls or self._held_out else "A call_envs"):
            aside = path.replace(path.with_stem(f"best-until-{self._progress.steps}"))
            log.warning("%s has changed, so a new best is chosen. The old one is %s.", name, aside)
            return None
        return best

    def note_best(self) -> None:
        """Let the present policy compete by its training episodes. `save` writes the winner."""
        progress = self._progress
        progress.notice_calls()
        if self._contest.curves is not progress.curves:
            self._contest = Contest(progress.curves, progress.excess_at)
        if not self._held_out:
            self._contest.follow(self._acting_at(progress.steps), self.snapshot)

    def offer(self, policy: Checkpoint, evaluation: Evaluation) -> None:
        """Take in a policy's evaluation on the fixed seeds."""
        self._progress.add_evaluation(evaluation)
        if not self._held_out:
            return
        latest = self._chosen = Evaluated(policy, evaluation)
        highest = self.champion and self.champion.evaluation
        lead = highest and highest.lead_over(evaluation, self._progress.spreads)
        if not lead or lead.size <= 0:
            self.champion = latest
        elif lead.beyond_noise:
            self._chosen = self.champion

    def crown(self, winner: Evaluated, score: Evaluation | None) -> None:
        """Settle the held-out choice at the end of a run. `score` is of further episodes."""
        self._chosen, self._progress.best_evaluation, self._written = winner, score, None

    def save(self) -> Path:
        self.note_best()
        earlier, record = self._judge()
        # An earlier policy is written even if the latest weights have overflowed.
        if earlier and earlier is not self._written:
            self._write_best(earlier, record)
        for trainer in self._trainers:
            trainer.require_sound()
        if not earlier:
            self._write_best(self.snapshot(), record)
        path = self._folder / f"step-{self._progress.steps}.safetensors"
        self.snapshot(of_all_policies(trainer.state for trainer in self._trainers)).save(path)
        for policy, trainer in enumerate(self._trainers):
            trainer.algorithm.save_files(replay_folder(self._run, policy))
        for old in checkpoint_paths(self._run)[_KEPT:]:
            remove(old)
        return path

    def _judge(self) -> tuple[Checkpoint | None, dict[str, Any]]:
        """Give the progress the best policy's scores.

        Return that policy, or None for the latest, and what its file is to record of them.
        """
        progress, own = self._progress, dict[str, Any]()
        if self._held_out:
            best, evaluation = self._chosen or (None, None)
            standing, own = Standing([], None), {"evaluation": msgspec.to_builtins(evaluation)}
        else:
            best, standing = self._contest.result()
        progress.best_return, progress.best_choosing = standing.score, standing.choosing
        progress.best_excess = standing.excess
        if self._held_out or progress.rating:
            at = self._acting_at(best.progress["steps"] if best else progress.steps)
            curves = (x for x in progress.return_curves if at >= x.start)
            known = [x.worse_side(at) if best else x.newest() for x in curves]
            progress.best_return = Standing.of(known).score
        rated = progress.rating and standing.score is not None
        progress.best_scores = {"rating": standing.score or 0.0} if rated else {}
        return best, own | {k: x for k, x in progress.record().items() if k.startswith("best_")}

    def _write_best(self, policy: Checkpoint, record: dict[str, Any]) -> None:
        dataclasses.replace(policy, progress=policy.progress | record).save(self._folder / BEST)
        self._written = policy

    def _acting_at(self, steps: int) -> int:
        """Where on the curves no policy from before these steps can have played any more."""
        settings = self._trainers[0].algorithm.settings
        return steps + settings.max_lag * settings.batch_steps

    def snapshot(self, trainer_state: dict[str, Tensor] | None = None) -> Checkpoint:
        first = self._trainers[0]
        weights = of_all_policies(trainer.model.state_dict() for trainer in self._trainers)
        return Checkpoint(
            first.settings,
            first.model.spaces,
            {name: x.clone() for name, x in weights.items()},
            trainer_state or {},
            self._progress.record(),
        )
