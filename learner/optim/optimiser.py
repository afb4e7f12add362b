"""Clipped gradient steps that never wait for the device: Adam's, and Muon's if asked for."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from . import muon as _muon


class Optimiser:
    """Uses torch's functional form, since its Optimizer class takes over a second to import."""

    def __init__(
        self, model: nn.Module, learning_rate: float, max_grad_norm: float, *, muon: bool = False
    ) -> None:
        named = {name: p for name, p in model.named_parameters() if p.requires_grad and p.numel()}
        self.parameters: list[Tensor] = list(named.values())
        self._max_grad_norm = max_grad_norm
        device = self.parameters[0].device
        self.learning_rate = torch.tensor(learning_rate, device=device)
        self.state: dict[str, Tensor] = {"learning_rate": self.learning_rate}
        self._by_muon: list[tuple[Tensor, Tensor]] = []
        self._by_adam: list[tuple[Tensor, ...]] = []
        for name, p in named.items():
            state = {"first": torch.zeros_like(p)}
            if muon and "_head." not in name and _muon.suits(p):
                self._by_muon.append((p, state["first"]))
            else:
                state |= {"second": torch.zeros_like(p), "n": torch.zeros((), device=device)}
                self._by_adam.append((p, *state.values()))
            self.state |= {f"{kind}/{name}": x for kind, x in state.items()}

    def step(self, loss: Tensor) -> Tensor:
        """Descend, and return the gradient's norm. A gradient that is not finite is skipped."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        with torch.no_grad():
            grads = {p: torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters}
            norm = nn.utils.get_total_norm(grads.values())
            excess, finite = (norm / self._max_grad_norm).clamp_(min=1), norm.isfinite()
            for weight, momentum in self._by_muon:
                gradient = grads[weight].div_(excess).nan_to_num_(0, 0, 0)
                _muon.descend(weight, momentum, gradient, self.learning_rate * finite)
            weights, first, second, counts = map(list, zip(*self._by_adam, strict=True))
            adam(
                weights, [grads[p] for p in weights], first, second, [], counts,
                fused=True, capturable=norm.is_cuda, amsgrad=False, maximize=False,
                lr=self.learning_rate, beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=0.0,
                grad_scale=excess, found_inf=(~finite).float(),
            )  # fmt: skip
        return norm
