"""The model on its device, with all that an update needs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..config.resolved import Settings
from ..policy.model import Model
from ..policy.networks.recurrent import Lstm
from ..system.errors import ConfigError, RunError
from .algorithms.named import BUILT_IN, build_algorithm, off_policy_kind
from .algorithms.novelty import Novelty
from .algorithms.off_policy import OffPolicy
from .algorithms.standstill import scheduled_share
from .data.batch import Batch
from .data.passes import Passes
from .data.unrolls import Unrolls
from .device.choice import threads_help
from .device.encoding import Encoding
from .device.graph import Capture, Graphs, capture_cuda_graph
from .device.precision import use_bf16
from .dormant import silence_dormant_inputs
from .optim.motion import first_filters
from .optim.optimiser import Optimiser
from .optim.schedule import entropy_weight, follow_band, follow_budget, follow_kl

STATISTICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "extra_loss",
    "grad_norm",
    "lag_kl",
    "explained_variance",
    "value_size",
    "reward_share",
    "cut_share",
    "learning_rate",
)
"""The names that mean the same for every algorithm. Any other is logged under `algo/`."""
OVERRIDABLE = ("learning_rate", "entropy_weight")


def why_no_graph(settings: Settings, model: Model) -> str | None:
    if own := settings.own_parts:
        return f"a graph would freeze whatever your {next(iter(own))} keeps in Python"
    return "deterministic is set" if settings.deterministic else None


def is_heavy(settings: Settings, model: Model) -> bool:
    """Whether the update gains from a GPU. Many small steps do, though not from more threads."""
    return threads_help(model) or off_policy_kind(settings) is not None


def remedy_for_overflow(settings: Settings) -> str:
    own = " and ".join(f"{part} {name}" for part, name in settings.own_parts.items())
    return f"Lower learning_rate{f', or check {own} for NaNs' * bool(own)}."


def _rate_factors(settings: Settings, model: Model) -> dict[str, float]:
    if model.value_encoder is None or settings.critic_rate_factor == 1:
        return {}
    critic = (name for name, _ in model.named_parameters() if name.startswith("value_"))
    return dict.fromkeys(critic, settings.critic_rate_factor)


class Trainer:
    """Nothing here reads a tensor's content, so a GPU is never waited for."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        device: torch.device,
        capture: Capture | None = None,
        *,
        graph: bool = True,
        autograd: bool = False,
    ) -> None:
        """A `capture` replaces CUDA's graph capture, and makes any device take the GPU's path.

        Without `graph`, the update is never captured. With `autograd`, a CPU uses autograd in place
        of any gradient that is written out by hand.
        """
        self.settings, self.model, self.device = settings, model, device
        capture = capture or capture_cuda_graph
        stands_in = capture is not capture_cuda_graph
        like_a_gpu = stands_in or device.type != "cpu"
        by_hand = not (autograd or like_a_gpu)
        self.algorithm = algorithm = build_algorithm(settings, model, by_hand=by_hand)
        for module in *model.to(device).modules(), *algorithm.to(device).modules():
            if isinstance(module, torch.nn.RNNBase):  # cuDNN has no gradients in evaluation mode.
                module.train().dropout = 0.0
        self.optimiser = algorithm.optimiser = Optimiser(
            dict([*model.named_parameters(), *algorithm.named_parameters("algorithm")]),
            settings.learning_rate,
            settings.max_grad_norm,
            muon=settings.optimiser == "muon",
            rmsprop=settings.optimiser == "rmsprop",
            flat=algorithm.writes_gradients,
            frame_filters=first_filters(settings, model),
            rate_factors=_rate_factors(settings, model),
        )
        self.bf16 = use_bf16(settings, model, device)
        encoding = Encoding(model, bf16=self.bf16, chunk_steps=settings.minibatch_steps)
        # cuDNN tunes afresh for each shape, and each needs a graph of its own.
        self.passes = algorithm.passes = Passes(settings, model, encoding, few_shapes=like_a_gpu)
        self._novelty = (
            Novelty(settings, model, on_gpu=like_a_gpu) if settings.novelty_weight else None
        )
        if isinstance(model.memory, Lstm):
            model.memory.most_resets = settings.unroll_steps if like_a_gpu else None
        if isinstance(algorithm, OffPolicy):
            algorithm.start(device, bf16=self.bf16)
        self._updates = 0
        self._step_statistics: list[str] = []
        self.statistics: list[str] = []
        """The names of the numbers that `update` last returned."""
        self._overrides: Mapping[str, float] = {}
        self._entropy_weight = torch.zeros((), device=device)
        self._generator = torch.Generator()  # On the CPU, so that every device draws alike.
        self.graph = None
        if graph and (stands_in or device.type == "cuda") and not why_no_graph(settings, model):
            self.graph = Graphs([*model.state_dict().values(), *self.state.values()], capture)

    @property
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds beside the model."""
        own = self.algorithm.state_dict(prefix="algorithm/")
        standstill = self._novelty.standstill.state if self._novelty else {}
        return self.optimiser.state | self.passes.reward_scale.state | standstill | own

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Load the stored state. Whatever is missing, or is another optimiser's, starts afresh."""
        ours = self.optimiser.state.keys() - {"learning_rate"}
        unfit = set() if ours <= state.keys() else ours
        for name, tensor in self.state.items():
            if name in state and name not in unfit and state[name].shape == tensor.shape:
                tensor.copy_(state[name])

    def save_files(self, folder: Path) -> None:
        """Bring up to date what is too large for a checkpoint. Most algorithms have nothing."""
        if isinstance(self.algorithm, OffPolicy):
            self.algorithm.save_files(folder)

    def load_files(self, folder: Path, *, resumed: bool) -> None:
        """Take up what `save_files` wrote. Call it once, before the first update."""
        if isinstance(self.algorithm, OffPolicy):
            self.algorithm.load_files(folder, resumed=resumed)

    def override(self, values: Mapping[str, float]) -> None:
        """From now on, these of the OVERRIDABLE settings hold, whatever the schedule says."""
        self._overrides = values

    def take_setbacks(self, depths: Sequence[float]) -> None:
        """Each task's `Setback.depth`. A GPU would be waited for if they were copied as a whole."""
        for element, depth in zip(self.passes.setbacks, depths, strict=True):
            element.fill_(depth)

    def require_sound(self) -> None:
        """Raise unless the weights and their norm are finite."""
        if not torch.nn.utils.get_total_norm(self.optimiser.parameters).isfinite():
            raise RunError(
                "An update made the weights overflow, so they were neither published nor saved. "
                + remedy_for_overflow(self.settings)
            )

    def update(self, batch: Batch, version: int, fraction_done: float) -> Tensor:
        """Train on the batch, and return the statistics."""
        if batch.arrived is not None:
            batch.arrived.wait()
        # Statistics show what is dormant from the start of a resumed run, and else after one batch.
        if self._updates < 2 and self.device.type != "meta":
            weights = [
                x
                for x in (*self.model.parameters(), *self.algorithm.parameters())
                if x.requires_grad
            ]
            silence_dormant_inputs(self.model, self.algorithm.read_inputs, weights)
        self._updates += 1
        self._schedule(fraction_done)
        self._generator.manual_seed((self.settings.seed * 1_000_003 + version) % 2**63)
        if isinstance(self.algorithm, OffPolicy):
            return self._replay(self.algorithm, batch)
        unrolls = self.prepare(batch, self._generator)
        if self._novelty:
            share = scheduled_share(fraction_done, version * self.settings.batch_steps)
            unrolls = self._novelty.added_to(unrolls, self.passes.reward_scale.rewarded, share)
        if self.graph:
            found = self.graph(lambda x: self._optimise(unrolls.holding(x)), unrolls.tensors())
        else:
            found = self._optimise(unrolls)
        follow_band(self.model, self.settings, fraction_done)
        return found

    def prepare(self, batch: Batch, generator: torch.Generator) -> Unrolls:
        return self.passes.prepare(batch, generator, keep_finals=self.settings.algo not in BUILT_IN)

    def _schedule(self, fraction_done: float) -> None:
        follow_budget(self.optimiser.learning_rate, self.settings, fraction_done)
        if "learning_rate" in self._overrides:
            self.optimiser.learning_rate.fill_(self._overrides["learning_rate"])
        weight = self._overrides.get("entropy_weight", entropy_weight(self.settings, fraction_done))
        # A graph or compiled code would take a Python number for a constant.
        if self.graph:
            self.algorithm.entropy_weight = self._entropy_weight.fill_(weight)
        else:
            self.algorithm.entropy_weight = weight

    def _replay(self, algorithm: OffPolicy, batch: Batch) -> Tensor:
        """Take the steps that the batch pays for. Their statistics are averaged."""

        def step(drawn: list[Tensor]) -> Tensor:
            algorithm.step_on(drawn)
            found = algorithm.take_statistics()
            self._step_statistics = list(found)
            return torch.stack([*found.values()])

        algorithm.take_in(batch)
        found = algorithm.take_statistics() | {"learning_rate": self.optimiser.learning_rate}
        total, count = torch.zeros((), device=self.device), 0
        for drawn in algorithm.draws(self._generator):
            total, count = (
                total + (self.graph(step, drawn) if self.graph else step(drawn)),
                count + 1,
            )
        if count:
            found |= zip(self._step_statistics, total / count, strict=True)
        return self._named(found)

    def _named(self, found: Mapping[str, Tensor]) -> Tensor:
        self.statistics = [name if name in STATISTICS else f"algo/{name}" for name in found]
        return torch.stack([*found.values()])

    def _optimise(self, unrolls: Unrolls) -> Tensor:
        settings, rate = self.settings, self.optimiser.learning_rate
        self.algorithm.update(unrolls)
        found = self.algorithm.take_statistics() | {"learning_rate": rate}
        for asked, name, lack in (
            (
                settings.extra_loss,
                "extra_loss",
                "never calls with_extra_loss. Leave extra_loss out",
            ),
            (settings.schedule == "kl", "kl", "logs no kl for that schedule. Choose another"),
        ):
            if asked and name not in found:
                raise ConfigError(f"algo {settings.algo} {lack}, or change the algorithm.")
        result = self._named(found)
        if "kl" in found:
            follow_kl(rate, settings, found["kl"])
        return result
