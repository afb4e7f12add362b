"""The model on its device, with all that an update needs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...policy.model import Model
from ...protocol.config.resolved import Settings
from ...protocol.errors import RunError
from ..data.batch import Batch
from ..device.graph import Capture, GraphedUpdate, capture_cuda_graph
from ..device.precision import use_bf16
from ..optim.motion import first_filters
from ..optim.optimiser import Optimiser
from ..optim.schedule import entropy_weight, follow_budget, follow_kl
from . import mlp
from .objective import Objective
from .passes import Inputs, Passes
from .updates import UPDATES, Statistics, mlp_update

STATISTICS = (*Statistics._fields, "learning_rate")
OVERRIDABLE = ("learning_rate", "entropy_weight")


def why_no_graph(settings: Settings, model: Model) -> str | None:
    if not model.built_in:
        return "a graph would freeze whatever your network keeps in Python"
    if settings.extra_loss:
        return "a graph would freeze whatever your extra_loss keeps in Python"
    if model.spaces.other_policies:
        return "the policies' shares of a batch vary"
    if settings.lstm:
        return "an LSTM's shapes vary"
    return "deterministic is set" if settings.deterministic else None


class Trainer:
    """Without an LSTM, nothing here reads a tensor's content, so a GPU is never waited for."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        device: torch.device,
        capture: Capture | None = capture_cuda_graph,
        *,
        autograd: bool = False,
    ) -> None:
        """With `autograd`, a CPU does without the gradient that `mlp` writes out."""
        self.settings, self.model, self.device = settings, model.to(device), device
        may_graph = capture and (device.type == "cuda" or capture is not capture_cuda_graph)
        flat = not (autograd or may_graph) and device.type == "cpu" and mlp.suits(settings, model)
        self.optimiser = Optimiser(
            model, settings.learning_rate, settings.max_grad_norm,
            muon=settings.optimiser == "muon", flat=flat,
            frame_filters=first_filters(settings, model),
        )  # fmt: skip
        self._mlp = mlp.MlpEpochs(settings, model, self.optimiser) if flat else None
        for module in model.modules():
            if isinstance(module, torch.nn.RNNBase):  # cuDNN has no gradients in evaluation mode.
                module.train().dropout = 0.0
        self.bf16 = use_bf16(settings, model, device)
        self.passes = Passes(settings, model, bf16=self.bf16, shares_batches=capture is None)
        self.objective = Objective(settings, model)
        self._overrides: Mapping[str, float] = {}
        self._generator = torch.Generator()  # On the CPU, so that every device draws alike.
        self.graph = None
        if capture and may_graph and not why_no_graph(settings, model):
            state = [*model.state_dict().values(), *self.state.values()]
            self.graph = GraphedUpdate(state, capture)
            self.objective.entropy_weight = torch.tensor(settings.entropy_weight, device=device)

    @property
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds beside the model."""
        return self.optimiser.state | self.passes.reward_scale.state

    def load(self, state: Mapping[str, Tensor]) -> None:
        """What is missing starts afresh, as with a best policy. So does another optimiser."""
        ours = self.optimiser.state.keys() - {"learning_rate"}
        unfit = set() if ours <= state.keys() else ours
        for name, tensor in self.state.items():
            if name in state and name not in unfit and state[name].shape == tensor.shape:
                tensor.copy_(state[name])

    def override(self, values: Mapping[str, float]) -> None:
        """From now on, these of the OVERRIDABLE settings hold, whatever the schedule says."""
        self._overrides = values

    def require_sound(self) -> None:
        """The weights and their norm must be finite. The statistics guard themselves."""
        if not torch.nn.utils.get_total_norm(self.optimiser.parameters).isfinite():
            raise RunError(
                "An update made the weights overflow, so they were neither published nor saved. "
                "Lower learning_rate, or check your network."
            )

    def update(self, batch: Batch, version: int, fraction_done: float) -> Tensor:
        """Train on the batch, and return the STATISTICS."""
        if batch.arrived is not None:
            batch.arrived.wait()
        self._schedule(fraction_done)
        self._generator.manual_seed((self.settings.seed * 1_000_003 + version) % 2**63)
        inputs = self.passes.prepare(batch, self._generator)
        if self.graph:
            return self.graph(self._optimise, inputs.flat())
        return self._optimise(inputs.flat())

    def _schedule(self, fraction_done: float) -> None:
        follow_budget(self.optimiser.learning_rate, self.settings, fraction_done)
        if "learning_rate" in self._overrides:
            self.optimiser.learning_rate.fill_(self._overrides["learning_rate"])
        weight = self._overrides.get("entropy_weight", entropy_weight(self.settings, fraction_done))
        if isinstance(self.objective.entropy_weight, Tensor):
            self.objective.entropy_weight.fill_(weight)
        else:
            self.objective.entropy_weight = weight

    def _optimise(self, inputs: list[Tensor]) -> Tensor:
        settings, rate = self.settings, self.optimiser.learning_rate
        batch, objective = Inputs.of(inputs), self.objective
        if self._mlp:
            weight = float(objective.entropy_weight)
            statistics = mlp_update(batch, self.passes, self._mlp, weight, settings)
        else:
            update = UPDATES[settings.algo]
            statistics = update(batch, self.passes, objective, self.optimiser, settings)
        result = torch.stack([*statistics, rate])
        follow_kl(rate, settings, statistics.kl)
        return result
