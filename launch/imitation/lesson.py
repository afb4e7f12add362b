"""A lesson: the student copies the teacher, and then the values are fitted to the student."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ...actors.agents.scripted import Script
from ...actors.agents.seats import SeatGroup
from ...actors.envs.group import EnvGroup
from ...actors.goals import goal_reward, in_hindsight
from ...actors.groups import open_group
from ...actors.networks import Networks
from ...config.resolved import Settings
from ...learner.algorithms.named import needs_of
from ...learner.data.batch import Delivery, Stager
from ...learner.data.replay_files import ReplayFiles
from ...learner.data.transitions import LongReplay
from ...learner.data.warm_start import mute_last_action
from ...learner.trainer import Trainer
from ...policy.distribution import Gaussian
from ...policy.layouts import unroll_layouts
from ...policy.model import Model
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET, UnrollData, UnrollLayout
from ...system.timing import PhaseTimer
from .coaching import Coach, CoachedAgents, CoachedCollector
from .fitting import Cloning, ValueFitting
from .own_critics import OwnCritic
from .recordings import open_data_set, recorded_rows

_ENVS, _ROUND_STEPS, _MINIBATCH_STEPS = 16, 2048, 256
_TEACHERS_ROUNDS, _LEAST_ROUNDS, _MOST_ROUNDS = 4, 6, 24
_BATCHES_EACH_ROUND, _VALUE_BATCHES_EACH_ROUND = 12, 6
_LEARNING_RATE, _TRACE_DECAY = 2e-3, 0.95
_MOST_BYTES = 1 << 30
_STRAYS_EACH_EPISODE, _LEAST_STRAY_SHARE, _MOST_STRAY_SHARE = 0.5, 0.002, 0.05
_BLUR = 0.15
_SEED_OFFSET = 1 << 61  # Away from the seeds of training and of evaluation.


def most_steps(settings: Settings) -> int:
    """The most steps that a lesson takes in the environment. A round ends with a whole unroll."""
    unroll = settings.unroll_steps * _group_size(settings)
    return (_MOST_ROUNDS + _MOST_ROUNDS * 2 // 3) * -(-_ROUND_STEPS // unroll) * unroll


def _group_size(settings: Settings) -> int:
    return min(settings.envs_per_actor or _ENVS, _ENVS, _ROUND_STEPS // settings.unroll_steps or 1)


class _Pupil:
    """One policy's trainer, and the unrolls from which its batches are drawn."""

    def __init__(self, settings: Settings, model: Model, layout: UnrollLayout, kind: type) -> None:
        own = dataclasses.replace(
            settings,
            algo=f"{kind.__module__}:{kind.__name__}",
            optimiser="adam",
            schedule="constant",
            epochs=1,
            replay=0,
            anneal_std=False,
            compile="off",
            extra_loss=None,
            gae_lambda=_TRACE_DECAY,
            minibatch_steps=min(_MINIBATCH_STEPS, settings.batch_steps),
        )
        self.trainer = Trainer(own, model, torch.device("cpu"), capture=None)
        self._layout, self._rng = layout, np.random.default_rng([settings.seed, 3])
        self._rows = max(2, _ROUND_STEPS // layout.steps)
        self._stager = Stager(layout, self._rows, torch.device("cpu"))
        self._kept: list[Delivery] = []
        self._bytes = self._updates = self.steps = self.episodes = 0

    def add(self, data: UnrollData) -> None:
        """Keep its rows one by one, so that a batch mixes many moments of the lesson."""
        self.steps += int(np.count_nonzero(data.rows.flags & FILLER == 0))
        self.episodes += int(np.count_nonzero(data.rows.flags & (RESET | FILLER) == RESET))
        rest = Delivery(data, 0)
        while len(rest):
            row, rest = rest.split(1)
            if self._bytes < _MOST_BYTES:
                self._bytes += sum(x.nbytes for x in row.data.rows.arrays())
                self._kept.append(copy.deepcopy(row))
            else:
                self._kept[self._rng.integers(len(self._kept))] = copy.deepcopy(row)

    def practise(self, rate: float) -> None:
        """Make one update, on a batch that is drawn from all that it has seen."""
        if self._kept:
            rows = [self._kept[x] for x in self._rng.integers(len(self._kept), size=self._rows)]
            self.trainer.overrides = {"learning_rate": rate}
            self.trainer.update(self._stager.stage(rows, 0), self._updates)
            self.trainer.require_sound()
            self._updates += 1


class Lesson:
    """It changes the models in place. `beat` is called at every sign of life."""

    def __init__(
        self, settings: Settings, spaces: Spaces, models: Sequence[Model], beat: Callable[[], None]
    ) -> None:
        self._settings, self._models, self._beat = settings, models, beat
        self._spaces = spaces
        self._layouts, self._seed = unroll_layouts(settings, spaces), _SEED_OFFSET + settings.seed
        size = _group_size(settings)
        self._group = open_group(settings.environment, size, self._seed, expected=spaces, beat=beat)
        # The rows hold the teacher's choices as actions, and a student would learn to repeat those.
        for model in models:
            mute_last_action(model)
        self._student = Networks(settings, copy.deepcopy(models), None, spaces.agents)
        self._blur = min(_BLUR, settings.initial_std)

    def close(self) -> None:
        self._group.close()

    def rehearse(self, teacher: Networks | Script | None) -> None:
        """Play one round, so that an illegal action of the teacher or an opponent is found
        early."""
        for _ in self._rounds(Coach(teacher, teacher_acts=True))():
            pass

    def copy_teacher(self, teacher: Networks | Script) -> str:
        """The teacher acts at first, and then the student. Return a sentence on the result."""
        coach, pupils = Coach(teacher), self._cloners()
        play, rounds, strays = self._rounds(coach), 0, 1.0
        while rounds < _MOST_ROUNDS:
            coach.teacher_acts = rounds < _TEACHERS_ROUNDS
            coach.steps, coach.other_choices, coach.squared_distance = 0, 0, 0.0
            for data in play():
                pupils[data.policy].add(data)
            rounds, allowed = rounds + 1, self._allow_strays(pupils)
            self._practise(pupils, _BATCHES_EACH_ROUND)
            strays = coach.other_choices / max(1, coach.steps)
            distance = math.sqrt(coach.squared_distance / max(1, coach.steps))
            if rounds >= _LEAST_ROUNDS and strays <= allowed and distance <= 1.05 * self._blur:
                break
        self._practise(pupils, _BATCHES_EACH_ROUND * rounds // 3, settling=True)
        self._fit_values(rounds * 2 // 3)
        found = []
        if any(x.choice_counts for x in self._spaces.policies):
            found.append(f"made the teacher's choice in {1 - strays:.0%} of its steps")
        if any(x.continuous_size for x in self._spaces.policies):
            distance = math.sqrt(coach.squared_distance / max(1, coach.steps))
            found.append(f"stayed within about {distance:.2f} half-ranges of the teacher")
        return f"After {sum(x.steps for x in pupils):,} steps, the policy {' and '.join(found)}."

    def copy_recordings(self, name: str, replay: Path | None) -> str:
        """An algorithm with a long replay also gets them, as files in that folder."""
        data, (pupil,) = open_data_set(name, self._spaces), self._cloners()
        orders = self._layouts[0], _MOST_BYTES // 2, self._beat, self._settings.durations
        unrolls, episodes = recorded_rows(data, name, *orders)
        if replay and needs_of(self._settings.algo).long_replay:
            self._fill_replay(unrolls, replay)
        pupil.add(unrolls)
        self._allow_strays([pupil])
        least, passes = _BATCHES_EACH_ROUND * _LEAST_ROUNDS, pupil.steps // _ROUND_STEPS
        batches = max(least, min(20 * passes, _BATCHES_EACH_ROUND * _MOST_ROUNDS), 2 * passes)
        self._practise([pupil], batches)
        self._practise([pupil], batches // 3, settling=True)
        self._fit_values(min(batches // _BATCHES_EACH_ROUND, _MOST_ROUNDS) * 2 // 3)
        share = f"{episodes:,} of the {len(data):,}" if episodes < len(data) else f"{episodes:,}"
        return f"The policy has learned from {share} episodes, with {pupil.steps:,} steps."

    def _fill_replay(self, unrolls: UnrollData, folder: Path) -> None:
        settings, spaces, group = self._settings, self._spaces, self._group
        replay = LongReplay(settings, spaces, torch.device("cpu"))
        judge = goal_reward(settings.goal_reward, group) if isinstance(group, EnvGroup) else None
        while len(unrolls):
            part, unrolls = unrolls.split(_ROUND_STEPS // settings.unroll_steps + 1)
            if judge and settings.hindsight and spaces.goal_leaves:
                paid = in_hindsight(judge, part.rows, part.finals, spaces.goal_leaves[0])
                part.rows.measures[..., -settings.unroll_steps :] = paid
            replay.add(part.rows.map(torch.from_numpy), [*map(torch.from_numpy, part.finals)])
            self._beat()
        ReplayFiles(replay, settings, spaces).save(folder)

    def _fit_values(self, rounds: int) -> None:
        """Untrained values would make the first advantages noise, which would undo the lesson."""
        if (values := needs_of(self._settings.algo).values) == "own critics":
            return  # It holds the policy still itself, while its critics learn.
        if values == "own units":
            return self._fit_own_critics(rounds)
        pupils, play = self._pupils(ValueFitting), self._rounds(Coach(None))
        for _ in range(rounds):
            for data in play():
                pupils[data.policy].add(data)
        self._practise(pupils, _VALUE_BATCHES_EACH_ROUND * rounds, settling=True)

    def _fit_own_critics(self, rounds: int) -> None:
        pairs, play = zip(self._models, self._layouts, strict=True), self._rounds(Coach(None))
        critics = [OwnCritic(self._settings, *pair, self._group.size) for pair in pairs]
        for _ in range(rounds):
            for data in play():
                critics[data.policy].learn(data)
                self._beat()

    def _cloners(self) -> list[_Pupil]:
        for model in self._models:
            if isinstance(model.distribution, Gaussian):
                model.distribution.log_std.data.fill_(math.log(self._blur))
        return self._pupils(Cloning)

    def _pupils(self, kind: type) -> list[_Pupil]:
        pairs = zip(self._models, self._layouts, strict=True)
        return [_Pupil(self._settings, model, layout, kind) for model, layout in pairs]

    def _allow_strays(self, pupils: Sequence[_Pupil]) -> float:
        """Random choices are rarer in long episodes, where any one of them may spoil the whole."""
        share = (
            _STRAYS_EACH_EPISODE * sum(x.episodes for x in pupils) / sum(x.steps for x in pupils)
        )
        share = min(max(share, _LEAST_STRAY_SHARE), _MOST_STRAY_SHARE)
        for pupil in pupils:
            cloning = pupil.trainer.algorithm
            assert isinstance(cloning, Cloning)
            cloning.stray_share, cloning.blur = share, self._blur
        return share

    def _practise(self, pupils: Sequence[_Pupil], batches: int, *, settling: bool = False) -> None:
        """While it is `settling`, the learning rate falls to 0."""
        for done in range(batches):
            for pupil in pupils:
                pupil.practise(_LEARNING_RATE * (1 - settling * done / batches))
            self._beat()

    def _update_student(self) -> None:
        for acting, model in zip(self._student.models, self._models, strict=True):
            acting.load_state_dict(model.state_dict())

    def _rounds(self, coach: Coach) -> Callable[[], Iterator[UnrollData]]:
        """A function that plays one round. Each unroll is valid until the next."""
        group, student, timer = self._group, self._student, PhaseTimer("")
        if isinstance(group, SeatGroup):
            collector = CoachedAgents(group, coach, self._layouts, self._seed)
        else:
            collector = CoachedCollector(group, coach, student, self._layouts[0], self._seed)

        def play() -> Iterator[UnrollData]:
            self._update_student()
            made = 0
            while made < _ROUND_STEPS:
                with torch.inference_mode():
                    data = collector.collect(student, timer)
                made = made + len(data) * self._layouts[0].steps
                yield data

        return play
