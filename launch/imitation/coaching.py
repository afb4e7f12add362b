"""Unrolls in which a teacher says what it would do at each step (DAgger, Ross et al. 2011)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...actors.agents.collector import AgentCollector
from ...actors.agents.players import Mover, Moves
from ...actors.agents.scripted import Script
from ...actors.agents.seats import Seat, SeatGroup
from ...actors.collector import Collector
from ...actors.envs.group import EnvGroup
from ...actors.networks import Networks
from ...protocol.wire.unroll import RESET, UnrollData, UnrollLayout
from ...system.timing import PhaseTimer

Actions = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass
class Coach:
    teacher: Networks | Script | None
    """Without one, the unrolls hold the student's own actions."""
    teacher_acts: bool = False
    steps: int = 0
    other_choices: int = 0
    squared_distance: float = 0.0
    """With `steps` and `other_choices`, it measures how far the student was from the teacher."""

    def note(self, student: Actions, teacher: Actions) -> Actions:
        """Count the difference, and return the actions to take."""
        self.steps += len(student[0])
        self.other_choices += int((student[0] != teacher[0]).any(1).sum())
        self.squared_distance += float(np.square(student[1] - teacher[1]).sum()) / max(
            1, student[1].shape[1]
        )
        return teacher if self.teacher_acts else student


class _CoachedGroup:
    """Stands in for a group, and asks the teacher before each step."""

    def __init__(self, group: EnvGroup, coach: Coach, seed: int) -> None:
        self._group, self._coach, self._rng = group, coach, np.random.default_rng([seed, 2])
        teacher = coach.teacher
        size = teacher.models[0].state_size if isinstance(teacher, Networks) else 0
        self._state = torch.zeros(group.size, size)
        self.labels: list[Actions] = []

    def step(self, discrete: np.ndarray, continuous: np.ndarray) -> None:
        group, teacher = self._group, self._coach.teacher
        if isinstance(teacher, Script):
            self.labels.append(
                teacher.act(group.spaces, group.observations, group.masks, self._rng)
            )
        elif teacher:
            inference, sampler = teacher.inference(0, group.observations), teacher.samplers[0]
            outputs, self._state = inference(group.observations, self._state)
            noise = sampler.noise(self._rng, group.size)
            self.labels.append(sampler.choose(outputs, group.masks, noise))
        chosen = discrete, continuous
        group.step(*(taken := self._coach.note(chosen, self.labels[-1]) if teacher else chosen))
        if teacher and not isinstance(teacher, Script):
            teacher.models[0].feedback.note(self._state, *taken, group.rewards)
        self._state.numpy()[group.flags & RESET > 0] = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


class CoachedCollector(Collector):
    def __init__(
        self, group: EnvGroup, coach: Coach, student: Networks, layout: UnrollLayout, seed: int
    ) -> None:
        self._coached: Any = _CoachedGroup(group, coach, seed)
        super().__init__(self._coached, student.models[0], layout, seed)

    def collect(self, networks: Networks, timer: PhaseTimer, ticket: int = 0) -> UnrollData:
        group = self._coached
        group.labels = []
        data = super().collect(networks, timer, ticket)
        columns = zip(*group.labels, strict=True)
        for taken, labels in zip((data.rows.discrete, data.rows.continuous), columns, strict=False):
            taken[:] = np.stack(labels, 1)
        return data


class CoachedAgents(AgentCollector):
    def __init__(
        self, group: SeatGroup, coach: Coach, layouts: Sequence[UnrollLayout], seed: int
    ) -> None:
        super().__init__(group, layouts, seed)
        self._coach = coach
        self._teachers_mover = Mover(group.spaces, np.random.default_rng([seed, 2]))
        self._memories: dict[Seat, np.ndarray | None] = {}

    def _move(self, networks: Networks) -> tuple[dict[Seat, Any], list[Moves]]:
        actions, made = super()._move(networks)
        for index, moves in enumerate(made):
            if self._coach.teacher and moves.player is networks:
                labels = self._labels(moves.seats)
                made[index] = moves._replace(discrete=labels[0], continuous=labels[1])
                if self._coach.note((moves.discrete, moves.continuous), labels) is labels:
                    actions |= self._mover.actions([made[index]])
        return actions, made

    def _labels(self, seats: list[Seat]) -> Actions:
        """The teacher moves for copies of the seats, which hold its own memory."""
        copies = [
            dataclasses.replace(x, memory=self._memories.get(x) if x.moves else None) for x in seats
        ]
        found = {}
        for moves in self._teachers_mover.move(copies, lambda _: self._coach.teacher)[1]:
            pairs = zip(moves.discrete, moves.continuous, strict=True)
            found.update(zip(moves.seats, pairs, strict=True))
        self._memories |= {seat: x.memory for seat, x in zip(seats, copies, strict=True)}
        return np.array([found[x][0] for x in copies]), np.array([found[x][1] for x in copies])
