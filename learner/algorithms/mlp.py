"""PPO's epochs for the built-in MLP, with the gradient written out.

On so small a network, autograd costs several times the arithmetic. The tests hold this gradient
equal to that of `PPO.loss`. Each step is a column here, since torch is slow along a short
last axis.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.distribution import HALF_LOG_TAU, ILLEGAL, Gaussian
from ...policy.model import Model
from ..data.passes import Minibatch
from ..data.unrolls import Unrolls
from ..device.choice import threads_help
from ..products import product
from .ppo import PPO, Targets

_WORTH_A_THREAD = 8e6  # multiplications in a forward pass of the value tower
_relu_gradient: Any = torch.ops.aten.threshold_backward.grad_input
_tanh_gradient: Any = torch.ops.aten.tanh_backward.grad_input
_norm_gradient: Any = torch.ops.aten.native_layer_norm_backward.default


def suits(settings: Settings, model: Model) -> bool:
    spaces = model.spaces
    one_kind_of_action = len(spaces.choice_counts) + bool(spaces.continuous_size) == 1
    plain_loss = settings.algo == "ppo" and not (settings.extra_loss or settings.lag_penalty)
    towers = model.built_in and model.value_encoder and not (model.convolutional or model.memory)
    towers = bool(towers) and type(model.distribution) is Gaussian
    return (
        towers
        and not any(leaf.feature for leaf in spaces.leaves)
        and settings.optimiser != "rmsprop"
        and one_kind_of_action
        and plain_loss
        and len(settings.tasks) == 1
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
        self._tanh = any(isinstance(module, nn.Tanh) for module in modules)
        self._inputs: list[Tensor] = []
        self._before_norms: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, x: Tensor) -> Tensor:
        for index, (bias, weight) in enumerate(self._forward):
            if index and self._norms:
                x = self._normalise(self._norms[index - 1], x.T).T
            self._inputs.append(x if not index else x.tanh_() if self._tanh else x.relu_())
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
                gradient = self._through_norm(self._norms[len(self._inputs) - 1], rows).T
            elif self._inputs:
                gradient = product(transposed, gradient)
                if self._tanh:
                    _tanh_gradient(gradient, x, grad_input=gradient)
                else:
                    _relu_gradient(gradient, x, 0, grad_input=gradient)

    def _normalise(self, norm: Any, rows: Tensor) -> Tensor:
        arguments = norm.normalized_shape, norm.weight, norm.bias, norm.eps
        result, mean, inverse_std = torch.native_layer_norm(rows, *arguments)
        self._before_norms.append((rows, mean, inverse_std))
        return result

    def _through_norm(self, norm: Any, gradient: Tensor) -> Tensor:
        rows, *statistics = self._before_norms.pop()
        gradient, of_weight, of_bias = _norm_gradient(
            gradient, rows, norm.normalized_shape, *statistics, norm.weight, norm.bias, [True] * 3
        )
        norm.weight.grad.copy_(of_weight)
        norm.bias.grad.copy_(of_bias)
        return gradient


class MlpPPO(PPO):
    """It needs a flat optimiser, whose gradients stay in one place."""

    writes_gradients = True

    @cached_property
    def _policy(self) -> _Tower:
        return _Tower([*self.model.encoder.modules(), self.model.policy_head])

    @cached_property
    def _value(self) -> _Tower:
        assert self.model.value_encoder is not None
        return _Tower([*self.model.value_encoder.modules(), self.model.value_head.linear])

    @cached_property
    def _policy_rows(self) -> Tensor | None:
        """Which of the critic's inputs the policy reads, unless it reads them all."""
        widths = [leaf.width for leaf in self.model.leaves]
        rows = self.model.policy_inputs(torch.arange(sum(widths)).split(widths))
        return None if self.model.same_inputs else torch.cat(rows)

    @cached_property
    def _helper(self) -> ThreadPoolExecutor | None:
        work = self.settings.minibatch_steps * sum(
            x.numel() for x in self.model.encoder.parameters()
        )
        apart = work >= _WORTH_A_THREAD and self.settings.learner_threads == "auto"
        return ThreadPoolExecutor(1) if apart and not threads_help(self.model) else None

    def update(self, unrolls: Unrolls) -> None:
        with torch.inference_mode():
            floats = torch.cat(self.model.floats(unrolls.rows.observations), 1)
            floats = floats.unflatten(0, (len(unrolls.rewards), -1))[:, :-1].flatten(0, 1)
            results, table, shuffled, weight = [], floats, floats, float(self.whole_entropy_weight)
            widths, before = [], None
            for order, targets in zip(unrolls.orders, self.targets_by_epoch(unrolls), strict=True):
                if targets is not before:
                    parts, before = (
                        (floats, *unrolls.flat_actions(), torch.stack(targets, 1)),
                        targets,
                    )
                    table, widths = torch.cat(parts, 1), [part.shape[1] for part in parts]
                shuffled = table.index_select(0, order).T
                results = [
                    self._step(columns.contiguous().split_with_sizes(widths), weight)
                    for columns in shuffled.tensor_split(self.minibatch_count(unrolls), 1)
                ]
            *outputs, norms = zip(*results, strict=True)
            log_probs, entropies, values = map(torch.cat, outputs)
            epoch = Minibatch(
                unrolls, unrolls.orders[-1], log_probs, entropies, values, table, table
            )
            statistics = self.loss(epoch, Targets(*shuffled[-len(Targets._fields) :]))[1]
            self.report(**statistics, grad_norm=torch.stack(norms).mean())

    def _step(
        self, parts: Sequence[Tensor], entropy_weight: float
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The log-probabilities, entropies and values before the step, and the gradient's norm."""
        floats, masks, discrete, continuous, columns = parts
        targets, count = Targets(*columns.unbind()), floats.shape[1]
        values = self._helper.submit(self._fit_values, floats, targets) if self._helper else None
        rows = self._policy_rows
        outputs = self._policy.forward(floats if rows is None else floats.index_select(0, rows))
        if len(discrete):
            scores = self._choice(outputs, masks, discrete.long(), targets, entropy_weight / count)
        else:
            scores = self._numbers(outputs, continuous, targets, entropy_weight / count)
        values = values.result() if values else self._fit_values(floats, targets)
        return *scores, values, self.optimiser.descend()

    @torch.inference_mode()
    def _fit_values(self, floats: Tensor, targets: Targets) -> Tensor:
        values = self._value.forward(floats)
        errors = (values - targets.values).mul_(targets.live)
        self._value.backward(errors.mul_(2 * self.settings.value_weight / floats.shape[1]))
        return values[0]

    def _pull(self, log_probs: Tensor, targets: Targets) -> Tensor:
        """The clipped loss's derivative by each log-probability."""
        clip, advantages = self.settings.clip, targets.advantages
        ratios = (log_probs - targets.log_p).clamp_(max=20).exp_()
        gains = ratios * advantages
        clipped = gains > ratios.clamp_(1 - clip, 1 + clip).mul_(advantages)
        return gains.masked_fill_(clipped, 0).mul_(-1 / len(gains))

    def _choice(
        self, logits: Tensor, masks: Tensor, chosen: Tensor, targets: Targets, bonus: float
    ) -> tuple[Tensor, Tensor]:
        if len(masks):
            logits.masked_fill_(masks == 0, ILLEGAL)
        logs = logits.log_softmax(0)
        probabilities, log_probs = logs.exp(), logs.gather(0, chosen)[0]
        entropies = (probabilities * logs).sum(0).neg_()
        pull = self._pull(log_probs, targets)
        factors = logs.add_(entropies).mul_(targets.live * bonus).sub_(pull) if bonus else -pull
        gradient = probabilities.mul_(factors).scatter_add_(0, chosen, pull[None])
        self._policy.backward(gradient.mul_(masks != 0) if len(masks) else gradient)
        return log_probs, entropies

    def _numbers(
        self, means: Tensor, actions: Tensor, targets: Targets, bonus: float
    ) -> tuple[Tensor, Tensor]:
        gaussian: Any = self.model.distribution
        log_std, weight = gaussian.log_std, self.settings.bounds_weight
        precision = log_std.neg().exp_()[:, None]
        z = (actions - means).mul_(precision)
        spread, squares = log_std.sum() + len(z) * HALF_LOG_TAU, z.square()
        log_probs = squares.sum(0).mul_(-0.5).sub_(spread)
        pull = self._pull(log_probs, targets)
        torch.mv(squares.sub_(1), pull, out=log_std.grad).sub_(targets.live.sum(), alpha=bonus)
        gradient = z.mul_(precision).mul_(pull)
        if weight:
            gradient.add_(gaussian.overshoot(means.T).T, alpha=2 * weight / len(pull))
        self._policy.backward(gradient)
        return log_probs, (spread + len(z) / 2).expand(len(pull))
