"""The unroll loop."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from ..config.resolved import Settings
from ..policy.inference import Inference
from ..policy.model import Model
from ..policy.sampler import Sampler
from ..protocol.wire.messages import Game
from ..protocol.wire.unroll import (
    BEGAN,
    BROKE,
    ENDED,
    FILLER,
    FLOAT32_MAX,
    INFO,
    LABEL,
    LENGTH,
    LONG_EPISODE_STEPS,
    RESET,
    RETURN,
    TERMINATED,
    TRUNCATED,
    UnrollData,
    UnrollLayout,
)
from ..system.timing import PhaseTimer
from .envs.cuts import ShortStart, Stagger
from .envs.group import BROKEN, GIVEN_UP, Departed, EnvGroup, stacked_finals
from .goals import goal_reward, in_hindsight
from .networks import Networks


class Collector:
    """Makes one group's unrolls, carrying its memory and running scores from each to the next."""

    def __init__(
        self,
        group: EnvGroup,
        model: Model,
        layout: UnrollLayout,
        seed: int,
        *,
        exploring: Settings | None = None,
        overtaken: bool = False,
    ) -> None:
        """`exploring` are a training run's settings. They may cut episodes, hold noise, or ask for
        the rewards of other goals. If it may be `overtaken`, the model changes within unrolls."""
        self.group, self._model = group, model
        self.resize([layout])
        self.games: list[Game] = []
        self.broken_steps = 0
        """How many of the latest unroll's steps gave a NaN or an infinity."""
        self.departed = False
        """Whether the environment left during the latest unroll."""
        # An unroll's noise is drawn at its start, and its actions must be scored with that spread.
        self._distribution = copy.deepcopy(model.distribution) if overtaken else model.distribution
        self._sampler = Sampler(self._distribution)
        self._rng = np.random.default_rng([seed, 1])
        self._hold_noise = bool(exploring and exploring.hold_noise and model.distribution.numbers)
        self._goal_reward = None
        if exploring and exploring.hindsight:
            self._goal_reward = goal_reward(exploring.goal_reward, group)
        self._cutters: list[ShortStart | Stagger] = []
        if exploring and exploring.stagger_episodes:
            self._cutters.append(Stagger(group, layout.steps, np.random.default_rng([seed, 2])))
        if exploring and exploring.short_start:
            self._cutters.append(
                ShortStart(group, exploring.envs, np.random.default_rng([seed, 3]))
            )
        self._state = torch.zeros(group.size, model.state_size)
        self._running = np.zeros((group.size, 3))  # each open episode's return, steps, broken steps
        self._began = np.full(group.size, np.inf)  # The first unroll's ticket replaces this.
        self.oldest: float | None = None
        """As in the header of the latest unroll."""

    def resize(self, layouts: Sequence[UnrollLayout]) -> None:
        """Make unrolls of this layout's length from now on."""
        group, self._steps = self.group, layouts[0].steps
        self._rows = layouts[0].allocate(group.size).rows
        self._rows.tasks[:] = group.tasks
        self._outputs = np.zeros((group.size, self._steps, self._model.policy_head.outputs), "f4")
        self._rewards = np.zeros((group.size, self._steps))
        self._last_infos = np.full((group.size, self._steps, len(group.info.keys.columns)), np.nan)

    def collect(self, networks: Networks, timer: PhaseTimer, ticket: int = 0) -> UnrollData:
        return self.unroll(networks.inference(0, self.group.observations), timer, ticket)

    def unroll(self, inference: Inference, timer: PhaseTimer, ticket: int = 0) -> UnrollData:
        """Collect an unroll, which is valid until the next call."""
        group, rows = self.group, self._rows
        self._cutters = [cutter for cutter in self._cutters if not cutter.done]
        timer.enter("inference")
        if self._distribution is not self._model.distribution:
            self._distribution.load_state_dict(self._model.distribution.state_dict())
        noise = self._sampler.noise(self._rng, self._steps, group.size)
        noise = self._sampler.held(noise, self._rng) if self._hold_noise else noise
        finals: dict[tuple[int, int], list[np.ndarray]] = {}
        rows.state[:] = self._state.numpy()
        self._record_observations(0)
        for t in range(self._steps):
            outputs, self._state = inference(group.observations, self._state)
            masks = group.masks
            discrete, continuous = self._sampler.choose(outputs, masks, noise[t])
            self._outputs[:, t] = outputs
            rows.discrete[:, t], rows.continuous[:, t] = discrete, continuous
            if masks is not None:
                rows.masks[:, t] = masks

            timer.enter("env")
            try:
                group.step(discrete, continuous)
            except Departed:
                self._break_off(t, finals)
                break
            for cutter in self._cutters:
                cutter.after_step()

            timer.enter("inference")
            self._rewards[:, t], rows.flags[:, t] = group.rewards, group.flags
            self._record_observations(t + 1)
            if measured := len(group.info.keys.measured):
                rows.measures[:, t, :measured] = group.measures()
            for index, final in group.finals.items():
                finals[index, t] = final
            for index in np.flatnonzero(group.flags & RESET).tolist() if group.info.keys else ():
                self._last_infos[index, t] = group.info.columns(group.info.last.get(index, {}))
            if self._model.state_size:
                self._model.feedback.note(self._state, discrete, continuous, group.rewards)
                self._state.numpy()[group.flags & RESET > 0] = 0
        self._record_log_probs()
        timer.enter("encode")
        return self._finish(finals, ticket)

    def _break_off(self, t: int, finals: dict[tuple[int, int], list[np.ndarray]]) -> None:
        """Step `t` got no answer. The open episodes are cut before it, and filler follows."""
        rows, self.departed = self._rows, True
        for index in np.flatnonzero(rows.flags[:, t - 1] & RESET == 0).tolist() if t else ():
            rows.flags[index, t - 1] |= TRUNCATED | RESET | GIVEN_UP
            finals[index, t - 1] = [leaf[index, t].copy() for leaf in rows.observations]
        for array in self._outputs, rows.masks, rows.discrete, rows.continuous, *rows.observations:
            array[:, t:] = array[:, t, None]
        rows.flags[:, t:], self._rewards[:, t:] = FILLER | TERMINATED | RESET, 0

    def _record_observations(self, t: int) -> None:
        stack = self.group.spaces.stacked_frames
        for record, now in zip(self._rows.observations, self.group.observations, strict=True):
            if not stack:
                record[:, t] = now
            elif t:
                record[:, t + stack - 1] = now[:, -1]
            else:
                record[:, :stack] = now

    def _record_log_probs(self) -> None:
        """Score the actions under the very outputs they were drawn from."""
        parts = self._outputs, self._rows.masks, self._rows.discrete, self._rows.continuous
        log_probs, _ = self._distribution.score(
            *(torch.from_numpy(part).flatten(0, 1) for part in parts)
        )
        self._rows.log_probs[:] = log_probs.view(-1, self._steps).numpy()

    def _finish(self, finals: dict[tuple[int, int], list[np.ndarray]], ticket: int) -> UnrollData:
        self._rows.rewards[:] = self._rewards
        in_order = [final for _, final in sorted(finals.items())]
        leaves = stacked_finals(in_order, self.group.spaces.observation)
        episodes = self._episodes(ticket)
        self.broken_steps = int(np.count_nonzero(self._rows.flags & BROKEN))
        self._rows.flags[:] &= ~np.uint8(GIVEN_UP | BROKEN)
        if self._goal_reward and (goals := self.group.spaces.goal_leaves):
            paid = in_hindsight(self._goal_reward, self._rows, leaves, goals[0])
            self._rows.measures[..., -self._steps :] = paid
        return UnrollData(self._rows, leaves, episodes)

    def _episodes(self, ticket: int) -> np.ndarray:
        """The table of episodes: those that ended by themselves, and long ones still open."""
        flags = self._rows.flags
        # A row holds its open episode so far, each step, and a blank for the next one to start on.
        amounts = np.zeros((len(flags), self._steps + 2, 3))
        amounts[:, 0], amounts[:, 1:-1, 1] = self._running, 1
        amounts[:, 1:-1, 0] = np.where(flags & GIVEN_UP, np.nan, self._rewards)
        amounts[:, 1:-1, 2] = flags & BROKEN > 0
        starts = np.zeros(amounts.shape[:2], bool)
        starts[:, 0], starts[:, 2:] = True, flags & RESET
        firsts = np.flatnonzero(starts)
        rows, places = np.divmod(firsts, self._steps + 2)
        table = np.full((len(firsts), INFO + len(self.group.info.keys.columns)), np.nan)
        sums = np.add.reduceat(amounts.reshape(-1, 3), firsts)
        table[:, [RETURN, LENGTH]] = sums[:, :2]
        table[:, LABEL] = self.group.tasks.sum(1)[rows]
        table[:, BEGAN] = ticket + (places - 1) / self._steps
        table[places == 0, BEGAN] = np.minimum(self._began, ticket)
        table[:, ENDED] = ended = np.append(rows[:-1] == rows[1:], False)
        endings = np.nonzero(flags & RESET)
        table[ended, ENDED] += flags[endings] & TRUNCATED > 0
        table[ended & (sums[:, 2] > 0), ENDED] = BROKE
        table[ended, INFO:] = self._last_infos[endings]

        still_open = table[~ended]
        self._running, self._began = sums[~ended], still_open[:, BEGAN]
        short = still_open[:, LENGTH] < LONG_EPISODE_STEPS
        self.oldest = float(self._began[short].min()) if short.any() else None
        table = np.concatenate([table[ended][flags[endings] & FILLER == 0], still_open[~short]])
        table = table[np.isfinite(table[:, RETURN])]
        table[:, RETURN] = table[:, RETURN].clip(-FLOAT32_MAX, FLOAT32_MAX)
        return table
