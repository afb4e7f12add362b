"""Clipped gradient steps that never wait for the device: Adam's, Muon's or RMSProp's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from . import muon as _muon
from .motion import with_faint_stills

_SWEEP_STEPS = 100
_RMS_DECAY, _RMS_EPSILON = 0.99, 0.01  # IMPALA's, with the epsilon inside the root as it had it
_NEGLIGIBLE = {"first": 1e-15, "second": 1e-30}


class Optimiser:
    """Uses torch's functional form, since its Optimizer class takes over a second to import.

    If it is `flat`, Adam's parameters, gradients and moments each become views of one tensor. The
    caller then either writes each `grad` in place and calls `descend`, or else calls `step`.
    `frame_filters` are those of `motion`, and with them Muon's matrices are bounded too.
    `rate_factors` multiply the learning rate of the parameters that they name.
    """

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        learning_rate: float,
        max_grad_norm: float,
        *,
        muon: bool = False,
        rmsprop: bool = False,
        flat: bool = False,
        frame_filters: Tensor | None = None,
        rate_factors: Mapping[str, float] = {},
    ) -> None:
        named = {name: p for name, p in parameters.items() if p.requires_grad and p.numel()}
        self._max_grad_norm, self._frame_filters = max_grad_norm, frame_filters
        self.learning_rate = torch.tensor(learning_rate, device=next(iter(named.values())).device)
        self.state: dict[str, Tensor] = {"learning_rate": self.learning_rate}
        self._by_muon: list[tuple[Tensor, Tensor]] = []
        self._steps, self._rmsprop = 0, rmsprop
        trained = dict(named)
        for name, p in list(named.items()):
            if muon and "_head." not in name and _muon.suits(p):
                self.state[f"first/{name}"] = momentum = torch.zeros_like(p)
                self._by_muon.append((named.pop(name), momentum))
                p.grad = torch.zeros_like(p) if flat else None
        self._pieces = [*named.values()] if flat else []
        by_adam = [self._flat(named)] if flat else [self._apart(*item) for item in named.items()]
        self._by_adam = [list(column) for column in zip(*by_adam, strict=True)]
        self.parameters: list[Tensor] = [*self._by_adam[0], *(p for p, _ in self._by_muon)]
        # A step is scaled after it is made. Each weight here is a share of the way back.
        apart = (x for x in trained if x in rate_factors and not (flat and x in named))
        self._scaled: list[tuple[Tensor, Any]] = [(trained[x], 1 - rate_factors[x]) for x in apart]
        if flat and rate_factors:
            back = (torch.full_like(p, 1 - rate_factors.get(x, 1)) for x, p in named.items())
            self._scaled.append((self.parameters[0], torch.cat([x.flatten() for x in back])))

    def step(self, loss: Tensor) -> Tensor:
        """Descend along the loss's gradient."""
        if self._pieces:
            wanted = [*self._pieces, *self.parameters[1:]]
            found, count = (
                torch.autograd.grad(loss, wanted, materialize_grads=True),
                len(self._pieces),
            )
            return self.descend([torch.cat([x.flatten() for x in found[:count]]), *found[count:]])
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        return self.descend()

    @torch.no_grad()
    def descend(self, grads: list[Tensor] | None = None) -> Tensor:
        """Return the gradient's norm. A gradient that is not finite is skipped."""
        before = [weight.clone() for weight, _ in self._scaled]
        norm = self._descend(grads)
        for (weight, back), old in zip(self._scaled, before, strict=True):
            weight.lerp_(old, back)
        return norm

    def _descend(self, grads: list[Tensor] | None) -> Tensor:
        grads = grads or [
            torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters
        ]
        norm = grads[0].norm() if len(grads) == 1 else nn.utils.get_total_norm(grads)
        excess, unsound = (norm / self._max_grad_norm).clamp_(min=1), (~norm.isfinite()).float()
        weights, first, second, counts = self._by_adam
        for (weight, momentum), gradient in zip(self._by_muon, grads[len(weights) :], strict=True):
            gradient.div_(excess).nan_to_num_(0, 0, 0)
            basis = with_faint_stills if weight is self._frame_filters else None
            _muon.descend(weight, momentum, gradient, self.learning_rate * (1 - unsound), basis)
            if self._frame_filters is not None:
                _muon.bound(weight)
        if self._rmsprop:
            for weight, square, gradient in zip(weights, second, grads, strict=True):
                gradient.div_(excess).nan_to_num_(0, 0, 0)
                root = square.lerp_(gradient.square(), 1 - _RMS_DECAY).add(_RMS_EPSILON).sqrt_()
                weight.addcmul_(gradient.div_(root), self.learning_rate * (unsound - 1))
            self._count_step()
            return norm
        adam(
            weights,
            grads[: len(weights)],
            first,
            second,
            [],
            counts,
            fused=True,
            capturable=norm.is_cuda,
            amsgrad=False,
            maximize=False,
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-5,
            weight_decay=0.0,
            grad_scale=excess,
            found_inf=unsound,
        )
        self._count_step()
        return norm

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps % _SWEEP_STEPS == 0 and self.learning_rate.is_cpu:
            self._zero_faded_moments()

    def _zero_faded_moments(self) -> None:
        """A dead unit's moments would fade into subnormal numbers, and stay there by rounding.

        Arithmetic on those is many times slower on Intel's processors.
        """
        for name, moment in self.state.items():
            if least := _NEGLIGIBLE.get(name.partition("/")[0]):
                moment.masked_fill_(moment.abs() < least, 0)

    def _apart(self, name: str, p: Tensor) -> tuple[Tensor, ...]:
        state = torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device)
        self._keep(name, *state)
        return p, *state

    def _flat(self, named: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        weights = torch.cat([p.detach().flatten() for p in named.values()])
        weights.grad, first, second = (torch.zeros_like(weights) for _ in range(3))
        count, sizes = weights.new_zeros(()), [p.numel() for p in named.values()]
        pieces = (whole.split(sizes) for whole in (weights, weights.grad, first, second))
        for (name, p), *views in zip(named.items(), *pieces, strict=True):
            p.data, p.grad, *moments = (view.view_as(p) for view in views)
            self._keep(name, *moments, count)
        return weights, first, second, count

    def _keep(self, name: str, *state: Tensor) -> None:
        kinds = zip(("first", "second", "n"), state, strict=True)
        self.state |= {f"{kind}/{name}": tensor for kind, tensor in kinds}
