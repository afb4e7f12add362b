"""A long replay that swaps most goals for ones that their episodes went on to reach.

This is hindsight experience replay (Andrychowicz et al. 2017, arXiv 1707.01495). The actors have
worked out what each step would have paid for each goal that its unroll reached.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED
from .transitions import LongReplay, Transitions

_CANDIDATES = 16


class HindsightReplay(LongReplay):
    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        assert spaces.goal_leaves
        self._achieved, self._desired = spaces.goal_leaves
        self._goals_end = torch.ones((), dtype=torch.bool, device=self.device)
        """Whether reaching a goal ends an episode. That holds until one is seen to go on."""
        self._goals_ahead = self._goals_end.new_empty(self.capacity, self._length, dtype=torch.int)
        """For each step, how many goals its episode achieves from there on within the unroll."""

    def append(self, table: Mapping[str, Tensor]) -> None:
        super().append(table)
        flags = table["flags"][-self.capacity :].to(self.device)
        times = torch.arange(self._length, device=self.device)
        # What a termination achieved is never sent, so such a step keeps its own goal.
        ends = torch.where(flags > 0, times + (flags & TERMINATED == 0), self._length)
        ahead = ends.flip(1).cummin(1).values.flip(1) - times
        self._goals_ahead[self.latest(len(flags))] = ahead.int()
        at_goal = table["rewards"] >= table["measures"][..., -self._length :].diagonal(0, 1, 2)
        went_on = at_goal & (table["flags"] & (TERMINATED | FILLER) == 0)
        self._goals_end &= ~went_on.any().to(self.device)

    def draw(self, count: int, generator: torch.Generator) -> Transitions:
        """Half of the samples are each the first of some candidates whose new goal is still to
        be reached. Otherwise an object that seldom moves would nearly always lie at its goal."""
        drawn = count + _CANDIDATES * (count // 2)
        lots = torch.rand(2, drawn, generator=generator).to(self.device, non_blocking=True)
        rows, steps, reach = self.places(drawn, generator)
        possible, goals = self._goal_steps(rows, steps, lots[1])
        paid, before = self._rings["measures"][..., -self._length :], (steps - 1).clamp(min=0)
        before = torch.where(self._rings["flags"][rows, before] == 0, before, steps)
        far = possible & (paid[rows, before, goals] < paid[rows, goals, goals])
        kept = torch.arange(count, device=self.device)
        firsts = torch.arange(count, drawn, _CANDIDATES, device=self.device)
        kept[1::2] = firsts + far[count:].view(-1, _CANDIDATES).int().argmax(1)
        wanted = lots[0, :count] < self._settings.hindsight
        return self.relabelled(rows[kept], steps[kept], reach[kept], wanted, lots[1, kept])

    def _goal_steps(self, rows: Tensor, steps: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each step can have a new goal, and the step that achieved it."""
        ahead = self._goals_ahead[rows, steps]
        return ahead > 0, steps + (shares * ahead).long()

    def relabelled(
        self, rows: Tensor, steps: Tensor, reach: Tensor, wanted: Tensor, shares: Tensor
    ) -> Transitions:
        """As `at`, with new goals where they are `wanted`. Each is what was achieved after that
        share of the episode's steps that remain in the unroll."""
        rings, window = self._rings, self._window(rows, steps)
        possible, goal_steps = self._goal_steps(rows, steps, shares)
        changed = wanted & possible
        table = rings["measures"][..., -self._length :]
        paid, at_goal = table[*window, goal_steps[:, None]], table[rows, goal_steps, goal_steps]
        ends = changed[:, None] & self._goals_end & (paid >= at_goal[:, None])
        course = (
            rings["flags"][window].masked_fill(ends, TERMINATED | RESET),
            torch.where(changed[:, None], paid, rings["rewards"][window]),
        )
        reach = torch.where(changed, reach.minimum(goal_steps - steps + 1), reach)
        found = self.at(rows, steps, reach, course)
        goals = self.after(rows, goal_steps)[self._achieved]
        where = changed.view(-1, *[1] * (goals.ndim - 1))
        for leaves in found.observations, found.next_observations:
            own = leaves[self._desired]
            own.copy_(torch.where(where, goals.to(own.dtype), own))
        return found
