"""The built-in MLP's two towers on a CPU, with their layers' gradients written out.

On so small a network, autograd costs about as much as the arithmetic. The towers know nothing of
the loss: they give `Scores`, and take its derivatives by those. Each step is a column here, since
torch is slow along a short last axis.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.distribution import HALF_LOG_TAU, ILLEGAL, Gaussian
from ...policy.model import Model
from ..products import product, tanh_
from .choice import threads_help

_WORTH_A_THREAD = 8e6  # multiplications in a forward pass of the value tower
_relu_gradient: Any = torch.ops.aten.threshold_backward.grad_input
_tanh_gradient: Any = torch.ops.aten.tanh_backward.grad_input
_norm_gradient: Any = torch.ops.aten.native_layer_norm_backward.default


class Scores(NamedTuple):
    """What a loss reads of the network for N steps, or the loss's derivatives by each of those."""

    log_probs: Tensor
    values: Tensor
    entropies: Tensor | None
    """A derivative that is None is 0."""


def suits(settings: Settings, model: Model) -> bool:
    """A user's part may read any feature, or bring weights of its own, so it needs autograd."""
    plain = not (settings.own_parts or model.convolutional or model.memory or model.fixed_shapes)
    spaces = model.spaces
    one_kind_of_action = len(spaces.choice_counts) + bool(spaces.continuous_size) == 1
    heads = one_kind_of_action and type(model.distribution) is Gaussian and len(settings.tasks) == 1
    return (
        plain
        and not model.structured
        and heads
        and model.value_encoder is not None
        and settings.optimiser != "rmsprop"
        and settings.activation in ("relu", "tanh")
    )


class _Tower:
    """Dense layers with a tanh, a ReLU, or a LayerNorm and a ReLU between each two.

    `backward` writes their `grad`.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        layers: list[Any] = [module for module in modules if isinstance(module, nn.Linear)]
        self._forward = [(x.bias.data[:, None], x.weight.data) for x in layers]
        self._backward = [(x.weight.data.T, x.weight.grad, x.bias.grad) for x in layers[::-1]]
        self._norms: list[Any] = [module for module in modules if isinstance(module, nn.LayerNorm)]
        self._gains = [(x.weight.data, x.bias.data) for x in self._norms]
        self._tanh = any(isinstance(module, nn.Tanh) for module in modules)
        self._inputs: list[Tensor] = []
        self._before_norms: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, x: Tensor) -> Tensor:
        for index, (bias, weight) in enumerate(self._forward):
            if index and self._norms:
                x = self._normalise(index - 1, x.T).T
            self._inputs.append(x if not index else tanh_(x) if self._tanh else x.relu_())
            if index < len(self._norms):  # LayerNorm needs each step's numbers side by side.
                x = product(x.T, weight.T, plus=bias.T).T
            else:
                x = product(weight, x, plus=bias)
        return x

    def backward(self, gradient: Tensor) -> None:
        for transposed, of_weight, of_bias in self._backward:
            x = self._inputs.pop()
            of_weight.copy_(product(gradient, x.T))
            torch.sum(gradient, 1, out=of_bias)
            if self._inputs and self._norms:
                rows = product(gradient.T, transposed.T)
                _relu_gradient(rows, x.T, 0, grad_input=rows)
                gradient = self._through_norm(len(self._inputs) - 1, rows).T
            elif self._inputs:
                gradient = product(transposed, gradient)
                if self._tanh:
                    _tanh_gradient(gradient, x, grad_input=gradient)
                else:
                    _relu_gradient(gradient, x, 0, grad_input=gradient)

    def _normalise(self, index: int, rows: Tensor) -> Tensor:
        arguments = rows.shape[1:], *self._gains[index], self._norms[index].eps
        result, mean, inverse_std = torch.native_layer_norm(rows, *arguments)
        self._before_norms.append((rows, mean, inverse_std))
        return result

    def _through_norm(self, index: int, gradient: Tensor) -> Tensor:
        norm, (rows, *statistics) = self._norms[index], self._before_norms.pop()
        gradient, of_weight, of_bias = _norm_gradient(
            gradient, rows, rows.shape[1:], *statistics, *self._gains[index], [True] * 3
        )
        norm.weight.grad.copy_(of_weight)
        norm.bias.grad.copy_(of_bias)
        return gradient


class Towers:
    """The model must have a flat optimiser already, whose gradients stay in one place."""

    def __init__(self, settings: Settings, model: Model) -> None:
        assert model.value_encoder is not None
        self._model = model
        self._policy = _Tower([*model.encoder.modules(), model.policy_head])
        self._value = _Tower([*model.value_encoder.modules(), model.value_head.linear])
        widths = [leaf.width for leaf in model.leaves]
        rows = torch.cat(model.policy_inputs(torch.arange(sum(widths)).split(widths)))
        self._policy_rows = None if model.same_inputs else rows
        work = settings.minibatch_steps * sum(x.numel() for x in model.encoder.parameters())
        apart = work >= _WORTH_A_THREAD and settings.learner_threads == "auto"
        self._helper = ThreadPoolExecutor(1) if apart and not threads_help(model) else None

    def forward(
        self, floats: Tensor, masks: Tensor, discrete: Tensor, continuous: Tensor
    ) -> tuple[Scores, Callable[[Scores], None]]:
        """The scores of the actions, and a function that fills every `grad` from their slopes."""
        seen = floats if self._policy_rows is None else floats.index_select(0, self._policy_rows)
        outputs, values = self._side_by_side(_Tower.forward, seen, floats)
        if len(discrete):
            scores, of_outputs = _choice(outputs, values[0], masks, discrete.long())
        else:
            gaussian: Any = self._model.distribution
            scores, of_outputs = _numbers(outputs, values[0], continuous, gaussian.log_std)

        def backward(slopes: Scores) -> None:
            self._side_by_side(_Tower.backward, of_outputs(slopes), slopes.values[None])

        return scores, backward

    def _side_by_side(
        self, method: Callable[[_Tower, Tensor], Any], for_policy: Tensor, for_value: Tensor
    ) -> tuple[Any, Any]:
        if self._helper is None or torch.compiler.is_compiling():
            return method(self._policy, for_policy), method(self._value, for_value)
        other = self._helper.submit(torch.inference_mode()(method), self._value, for_value)
        return method(self._policy, for_policy), other.result()


def _choice(
    logits: Tensor, values: Tensor, masks: Tensor, chosen: Tensor
) -> tuple[Scores, Callable[[Scores], Tensor]]:
    """The scores of one choice, and a function from their slopes to those of the logits."""
    logs = (logits.masked_fill_(masks == 0, ILLEGAL) if len(masks) else logits).log_softmax(0)
    chances = logs.exp()
    entropies = (chances * logs).sum(0).neg_()

    def backward(slopes: Scores) -> Tensor:
        factors = -slopes.log_probs
        if slopes.entropies is not None:
            factors = factors - logs.add_(entropies).mul_(slopes.entropies)
        gradient = chances.mul_(factors).scatter_add_(0, chosen, slopes.log_probs[None])
        return gradient.mul_(masks != 0) if len(masks) else gradient

    return Scores(logs.gather(0, chosen)[0], values, entropies), backward


def _numbers(
    means: Tensor, values: Tensor, actions: Tensor, log_std: Any
) -> tuple[Scores, Callable[[Scores], Tensor]]:
    """The same for a Gaussian's means. The function also fills the `grad` of `log_std`."""
    precision = log_std.neg().exp_()[:, None]
    z = (actions - means).mul_(precision)
    spread, squares = log_std.sum() + len(z) * HALF_LOG_TAU, z.square()
    log_probs = squares.sum(0).mul_(-0.5).sub_(spread)

    def backward(slopes: Scores) -> Tensor:
        torch.mv(squares.sub_(1), slopes.log_probs, out=log_std.grad)
        if slopes.entropies is not None:
            log_std.grad.add_(slopes.entropies.sum())
        return z.mul_(precision).mul_(slopes.log_probs)

    return Scores(log_probs, values, (spread + len(z) / 2).expand(len(values))), backward
