"""One policy's model and algorithm on their device, with the CUDA graph and the saved state."""

import contextlib
import functools
import time
from collections.abc import Mapping

import torch
from torch import Tensor

from ..config.resolved import Settings
from ..policy.model import Model
from ..policy.networks.transformer import Transformer
from ..system.errors import RunError
from .algorithms.named import build_algorithm, needs_of
from .budget import Budget
from .data.batch import Batch
from .device.choice import threads_help
from .device.graph import Capture, Graphs, capture_cuda_graph
from .dormant import silence_dormant_inputs
from .products import all_by_onednn, onednn_is_faster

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
    "action_size",
    "learning_rate",
    "gamma",
)
"""The names that mean the same for every algorithm. Any other is logged under `algo/`."""
OVERRIDABLE = ("learning_rate", "entropy_weight")


def why_no_graph(settings: Settings) -> str | None:
    if own := settings.own_parts:
        return f"a graph would freeze whatever your {next(iter(own))} keeps in Python"
    return "deterministic is set" if settings.deterministic else None


def is_heavy(settings: Settings, model: Model) -> bool:
    """Whether the update gains from a GPU. Many small steps do, though not from more threads."""
    return threads_help(model) or needs_of(settings.algo).long_replay


def _has_large_products(settings: Settings, model: Model) -> bool:
    """Whether a product mostly covers several things for each step: entities, or a window."""
    several = model.structured if model.memory is None else isinstance(model.memory, Transformer)
    return several and not settings.own_parts


def remedy_for_overflow(settings: Settings) -> str:
    own = " and ".join(f"{part} {name}" for part, name in settings.own_parts.items())
    return f"Lower learning_rate{f', or check {own} for NaNs' * bool(own)}."


class Trainer:
    """After its first two updates, nothing here waits for a GPU."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        device: torch.device,
        capture: Capture | None = None,
        *,
        graph: bool = True,
    ) -> None:
        """A `capture` replaces CUDA's graph capture, and makes any device take the GPU's path.

        Without `graph`, the update is never captured.
        """
        self.settings, self.model, self.device = settings, model.to(device), device
        capture = capture or capture_cuda_graph
        stands_in = capture is not capture_cuda_graph
        if stands_in or device.type != "cpu":
            model.fix_shapes(settings.unroll_steps)
        self.algorithm = build_algorithm(settings, model)
        for module in *model.modules(), *self.algorithm.modules():
            if isinstance(module, torch.nn.RNNBase):  # cuDNN has no gradients in evaluation mode.
                module.train().dropout = 0.0
        self.state = self.algorithm.saved_state()
        """What a checkpoint holds beside the model."""
        self.statistics: list[str] = []
        """The names of the numbers that `update` last returned."""
        self.overrides: Mapping[str, float] = {}
        """Those of the OVERRIDABLE settings that hold whatever the schedule says."""
        self._generator = torch.Generator()  # On the CPU, so that every device draws alike.
        self._updates, self.graph = 0, None
        gains = device.type == "cpu" and _has_large_products(settings, model) and onednn_is_faster()
        self._products = all_by_onednn if gains else contextlib.nullcontext
        if graph and (stands_in or device.type == "cuda") and not why_no_graph(settings):
            self.graph = Graphs([*model.state_dict().values(), *self.state.values()], capture)

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Load the stored state. Whatever is missing, or is another optimiser's, starts afresh."""
        ours = self.algorithm.optimiser.state.keys() - {"learning_rate"}
        unfit = set() if ours <= state.keys() else ours
        for name, tensor in self.state.items():
            if name in state and name not in unfit and state[name].shape == tensor.shape:
                tensor.copy_(state[name])

    def resize(self, settings: Settings) -> None:
        """Train with these sizes from now on. Checkpoints keep the settings of the run's start."""
        self.algorithm.settings = settings
        self.algorithm.passes.resize(settings)
        if self.model.fixed_shapes:
            self.model.fix_shapes(settings.unroll_steps)
        if self.graph:
            self.graph.by_shape.clear()

    def require_sound(self) -> None:
        """Raise unless the weights and their norm are finite."""
        if not torch.nn.utils.get_total_norm(self.algorithm.optimiser.parameters).isfinite():
            raise RunError(
                "An update made the weights overflow, so they were neither published nor saved. "
                + remedy_for_overflow(self.settings)
            )

    def update(self, batch: Batch, version: int, budget: Budget = Budget()) -> Tensor:  # noqa: B008
        """Train on the batch, and return the statistics."""
        algorithm = self.algorithm
        if batch.arrived is not None:
            batch.arrived.wait()
        # Statistics show what is dormant from the start of a resumed run, and else after one batch.
        if self._updates < 2 and self.device.type != "meta":
            weights = (*self.model.parameters(), *algorithm.parameters())
            trained = [x for x in weights if x.requires_grad]
            silence_dormant_inputs(self.model, algorithm.read_inputs, trained)
        self._updates += 1
        self._generator.manual_seed((self.settings.seed * 1_000_003 + version) % 2**63)
        compiling, start = algorithm.compiling, time.perf_counter()
        algorithm.follow_schedules(budget, self.overrides)
        learn = functools.partial(algorithm.learn, batch, budget, self._generator, self.graph)
        if compiling.untried:
            found = compiling.first_try(learn)
        else:
            with self._products():
                found = learn()
            compiling.note(time.perf_counter() - start, budget.done)
        self.statistics = [name if name in STATISTICS else f"algo/{name}" for name in found]
        return torch.stack([*found.values()])
