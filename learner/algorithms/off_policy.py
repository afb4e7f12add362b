"""What an algorithm builds on if it keeps a long replay, and takes many small steps on it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.model import Model
from ..budget import Budget
from ..data.batch import Batch
from ..data.hindsight import HindsightReplay
from ..data.replay_files import ReplayFiles
from ..data.rewards import RewardScale
from ..data.transitions import LongReplay, Transitions
from ..device.encoding import as_floats
from ..device.graph import Graphs
from .base import Algorithm
from .sac_needs import ReplayNeeds

_DRAWN_BYTES = 1 << 22


class OffPolicy(Algorithm):
    """The base of an algorithm with a long replay. A subclass writes `step` in place of `update`.

    It is an `Algorithm`, and takes that class's arguments. pronk keeps the replay, saves it, and
    gives the run SAC's defaults. Actors sample from the policy's head, as they always do.

    Each new batch pays for `samples_per_step` samples for each of its steps. The ratio therefore
    holds at any speed: a slow learner holds the actors back by credits, and a fast one waits.
    """

    needs = ReplayNeeds()
    kept_rows: Tensor
    noises = 0
    """How many standard normal numbers each sample has in `Transitions.noise`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self.register_buffer("kept_rows", torch.zeros((), dtype=torch.int64))
        self.replay = (HindsightReplay if settings.hindsight else LongReplay)(
            settings, model.spaces, model.device
        )
        self._files = ReplayFiles(self.replay, settings, model.spaces)
        # The replay trains on a large reward for as long as it holds it, so its scale must last.
        kept = self.replay.capacity // settings.batch_unrolls
        self.passes.reward_scale = RewardScale(model.device, remembered_batches=kept)
        self._samples_owed = 0.0
        leaves = model.spaces.leaves
        sample_bytes = 200 + 2 * sum(x.size * x.stored_dtype.itemsize for x in leaves)
        self._steps_a_draw = max(1, _DRAWN_BYTES // (sample_bytes * settings.minibatch_steps))

    def observe(self, batch: Batch) -> None:
        """Take note of new steps before they are trained on. Their number may vary."""

    def step(self, transitions: Transitions) -> None:
        """Learn from `transitions`, which are `minibatch_steps` samples, by calling `descend`."""
        raise NotImplementedError

    def policy_outputs(self, observations: Sequence[Tensor]) -> Tensor:
        """The outputs [N, outputs] of the policy's head for `observations`, with gradients.

        For a Discrete action these are the logits that actors sample from, before any mask.
        """
        inputs = self.model.policy_inputs(self._floats(observations))
        return self.model.policy_head(self._encoded(self.model.encoder, inputs))

    def flat_inputs(self, observations: Sequence[Tensor]) -> Tensor:
        """`observations` as normalised floats [N, model.input_size], for a network of your own."""
        own = self._floats(observations)[: len(self.model.spaces.observation.leaves)]
        return torch.cat([x.flatten(1).float() for x in own], 1)

    def learn(
        self, batch: Batch, budget: Budget, generator: torch.Generator, graph: Graphs | None
    ) -> dict[str, Tensor]:
        """Take the steps that the batch pays for. Their statistics are averaged."""
        self.take_in(batch)
        found = self._statistics.take() | {"learning_rate": self.optimiser.learning_rate}
        total, count = torch.zeros((), device=self.model.device), 0
        for drawn in self.draws(generator):
            total, count = total + self._run(self.step_on, drawn, graph), count + 1
        return found | dict(zip(self._names, total / count, strict=True)) if count else found

    @torch.no_grad()
    def take_in(self, batch: Batch) -> None:
        """Keep the batch, and move the observation statistics."""
        settings, model, replay = self.settings, self.model, self.replay
        device = self.kept_rows.device
        replay.add(batch.rows, batch.finals)
        self.kept_rows.fill_(len(replay))
        rows = replay.latest(min(len(batch.rows.flags), len(replay)))[:, None]
        steps = torch.arange(settings.unroll_steps, device=replay.device)
        seen = replay.observations(*(x.flatten() for x in torch.broadcast_tensors(rows, steps)))
        for leaf, raw in zip(model.leaves, seen, strict=True):
            leaf.observe(leaf.arrange(raw.to(device)))
        self._samples_owed += settings.samples_per_step * batch.steps
        samples = self._samples_owed // settings.minibatch_steps * settings.minibatch_steps
        self.report(
            samples_per_step=torch.full((), samples / max(1, batch.steps), device=device),
            replay_steps=self.kept_rows * settings.unroll_steps,
        )
        self.observe(batch)

    def draws(self, generator: torch.Generator) -> Iterator[list[Tensor]]:
        """The inputs of each step that is due. Several are drawn at once, which is far cheaper."""
        size, device = self.settings.minibatch_steps, self.kept_rows.device
        due, self._samples_owed = divmod(self._samples_owed, size)
        for done in range(0, int(due), self._steps_a_draw):
            count = size * min(self._steps_a_draw, int(due) - done)
            drawn = self.replay.draw(count, generator)
            drawn = drawn._replace(
                noise=torch.randn(count, self.noises, generator=generator)
            ).tensors()
            pieces = [x.to(device, non_blocking=True).split(size) for x in drawn]
            yield from map(list, zip(*pieces, strict=True))

    def step_on(self, drawn: list[Tensor]) -> None:
        self.step(Transitions.of(drawn))

    def _floats(self, raw: Sequence[Tensor]) -> list[Tensor]:
        dtype = torch.bfloat16 if self.passes.encoding.bf16 else torch.float32
        pairs = zip(self.model.leaves, self.model.arrange(raw), strict=True)
        return [as_floats(*pair, dtype) for pair in pairs]

    def _encoded(self, encoder: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        if not self.passes.encoding.bf16:
            return encoder(inputs)
        with torch.autocast(inputs[0].device.type, torch.bfloat16, cache_enabled=False):
            return encoder(inputs).float()

    def save_files(self, folder: Path) -> None:
        self._files.save(folder)

    def load_files(self, folder: Path, *, resumed: bool) -> None:
        self._files.load(folder, int(self.kept_rows) if resumed else 0)
