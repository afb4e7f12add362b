"""Adam with gradient clipping, in one fused call that never waits for the device."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Uses torch's functional form, since its Optimizer class takes over a second to import."""

    def __init__(self, model: nn.Module, learning_rate: float, max_grad_norm: float) -> None:
        named = {name: p for name, p in model.named_parameters() if p.requires_grad and p.numel()}
        self._parameters: list[Tensor] = list(named.values())
        self._max_grad_norm = max_grad_norm
        device = self._parameters[0].device
        self.learning_rate = torch.tensor(learning_rate, device=device)
        self._first = [torch.zeros_like(p) for p in self._parameters]
        self._second = [torch.zeros_like(p) for p in self._parameters]
        self._counts = [torch.zeros((), device=device) for _ in self._parameters]
        self.state: dict[str, Tensor] = {"learning_rate": self.learning_rate}
        for kind, tensors in ("first", self._first), ("second", self._second), ("n", self._counts):
            self.state |= {f"{kind}/{name}": x for name, x in zip(named, tensors, strict=True)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])

    def step(self, loss: Tensor) -> Tensor:
        """Descend, and return the gradient's norm. A gradient that is not finite is skipped."""
        loss.backward()
        with torch.no_grad():
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
            norm = torch.stack(torch._foreach_norm(grads)).norm()
            adam(
                self._parameters, grads, self._first, self._second, [], self._counts,
                fused=True, capturable=norm.is_cuda, amsgrad=False, maximize=False,
                lr=self.learning_rate, beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=0.0,
                grad_scale=(norm / self._max_grad_norm).clamp_(min=1),
                found_inf=(~norm.isfinite()).float(),
            )  # fmt: skip
        for parameter in self._parameters:
            parameter.grad = None
        return norm
