"""The unroll loop."""

import numpy as np
import torch

from ..policy.distribution import Sampler
from ..policy.model import Model
from ..protocol.system.timing import PhaseTimer
from ..protocol.wire.messages import Game
from ..protocol.wire.unroll import FILLER, FLOAT32_MAX, RESET, UnrollData, UnrollLayout
from .envs.group import INVALID, EnvGroup, stacked_finals
from .inference.plain import Inference
from .networks import Networks


class Collector:
    """Makes one group's unrolls, carrying its memory and running scores from each to the next."""

    def __init__(self, group: EnvGroup, model: Model, layout: UnrollLayout, seed: int) -> None:
        self.group, self._model, self._steps = group, model, layout.steps
        self._rows = layout.allocate(group.size).rows
        self._rows.tasks[:] = group.tasks
        self.games: list[Game] = []
        self.rows_made = group.size
        self._sampler = Sampler(model.distribution)
        self._rng = np.random.default_rng([seed, 1])
        self._state = torch.zeros(group.size, model.state_size)
        self._outputs = np.zeros((group.size, self._steps, model.policy_head.out_features), "f4")
        self._rewards = np.zeros((group.size, self._steps))
        self._running = np.zeros((group.size, 2))  # each open episode's return and length

    def collect(self, networks: Networks, timer: PhaseTimer) -> UnrollData:
        return self.unroll(networks.inference(0, self.group.observations), timer)

    def unroll(self, inference: Inference, timer: PhaseTimer) -> UnrollData:
        """The result is valid until the next call. It lacks each row that held a bad number."""
        group, rows = self.group, self._rows
        timer.enter("inference")
        noise = self._sampler.noise(self._rng, self._steps, group.size)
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
            group.step(discrete, continuous)

            timer.enter("inference")
            self._rewards[:, t], rows.flags[:, t] = group.rewards, group.flags
            self._record_observations(t + 1)
            for index, final in group.finals.items():
                finals[index, t] = final
            if self._model.state_size:
                self._state.numpy()[group.flags & RESET > 0] = 0
        self._record_log_probs()
        timer.enter("encode")
        return self._finish(finals)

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
        log_probs, _ = self._model.distribution.score(
            *(torch.from_numpy(part).flatten(0, 1) for part in parts)
        )
        self._rows.log_probs[:] = log_probs.view(-1, self._steps).numpy()

    def _finish(self, finals: dict[tuple[int, int], list[np.ndarray]]) -> UnrollData:
        self._rows.rewards[:] = self._rewards
        sound = (self._rows.flags & INVALID).max(1) == 0
        kept = [final for (row, _), final in sorted(finals.items()) if sound[row]]
        leaves = stacked_finals(kept, self.group.spaces.observation)
        rows = self._rows if sound.all() else self._rows.map(lambda array: array[sound])
        return UnrollData(rows, leaves, self._ended_episodes())

    def _ended_episodes(self) -> np.ndarray:
        """Each sound episode that ended, in time order, as `UnrollData` holds them."""
        flags, tasks = self._rows.flags, self.group.tasks
        # A row holds its open episode so far, each step, and a blank for the next one to start on.
        amounts = np.zeros((len(flags), self._steps + 2, 2))
        amounts[:, 0], amounts[:, 1:-1, 1] = self._running, 1
        amounts[:, 1:-1, 0] = np.where(flags & INVALID, np.nan, self._rewards)
        starts = np.zeros(amounts.shape[:2], bool)
        starts[:, 0], starts[:, 2:] = True, flags & RESET
        sums = np.add.reduceat(amounts.reshape(-1, 2), np.flatnonzero(starts))
        still_open = starts.sum(1).cumsum() - 1
        self._running, ended = sums[still_open], np.delete(sums, still_open, 0)
        rows, times = np.nonzero(flags & RESET)
        sound = np.isfinite(ended[:, 0]) & (flags[rows, times] & FILLER == 0)
        episodes = np.hstack([ended, tasks[rows]])[sound][times[sound].argsort(kind="stable")]
        return episodes.clip(-FLOAT32_MAX, FLOAT32_MAX)
