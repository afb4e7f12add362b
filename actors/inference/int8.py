"""A convolutional tower in int8, on oneDNN's kernels."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...policy.inference import Inference, Observations
from ...policy.model import Model
from ...policy.networks.cnns import FlattenChannelsLast, Residual
from ...policy.networks.encoders import BuiltInEncoder
from ...policy.networks.inputs import LeafInput, interleaved
from ...policy.weights import in_whole_steps
from ...system.machine import cpu_features

_HEADROOM = 1.25
_PEAK_DECAY = 0.9
_ops: Any = torch.ops.onednn
Step = Callable[[Tensor], Tensor]


class Int8Inference(Inference):
    """For one image of bytes. The learner's importance weights correct its rounding."""

    name, tolerance = "int8 inference", 0.1

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.encoder, BuiltInEncoder)
        self._tower = Int8Tower(model.policy_leaves[0], model.encoder.cnns[0])
        self._gate = model.encoder.gate

    def refresh(self, sample: Observations) -> None:
        self._tower.refresh(self._arranged(sample)[0])

    def features(self, observations: Observations) -> Tensor:
        if self.model.spaces.stacked_frames != 4:
            arranged = self._arranged(observations)
            features = self._tower(arranged[0])
            if self._gate is None:
                return features
            return self._gate(features, self.model.leaves[-1](arranged[-1]))
        packed = interleaved(torch.from_numpy(observations[0]))[:, 0]
        return self._tower(packed[..., None].view(torch.uint8))


class _Code(NamedTuple):
    """A byte b stands for `scale * (b - zero)`."""

    scale: float
    zero: int


class Int8Tower:
    """Stands in for `tower(leaf(x))`.

    Activations stay bytes from one convolution to the next. They are floats in a residual sum, and
    in the small layers that follow a `Pooled`.
    """

    def __init__(self, leaf: LeafInput, tower: nn.Module) -> None:
        self._leaf, self._layers = leaf, list(tower.children())
        self._peaks: dict[tuple[nn.Module, str], float] = {}
        self._steps: list[Step] = []

    def refresh(self, sample: Tensor) -> None:
        """Quantise the tower's current weights, with activation ranges from this sample."""
        code = _Code(1 / 255, 0)
        if (normaliser := self._leaf.normaliser) is not None:
            code = _Code(normaliser.clip / 127, 128)
            self._gain = normaliser.scale / code.scale
            self._shift = code.zero + 0.5 - normaliser.mean * self._gain
        self._steps, _ = self._planned(self._layers, self._leaf(sample).permute(0, 3, 1, 2), code)

    def __call__(self, arranged: Tensor) -> Tensor:
        x = arranged
        if self._leaf.normaliser is not None:
            x = x.float()
            x = _bytes(torch.addcmul(self._shift, x, self._gain, out=x), 1)
        return _through(self._steps, x.permute(0, 3, 1, 2))

    def _planned(
        self, layers: list[nn.Module], x: Tensor, code: _Code | None
    ) -> tuple[list[Step], Tensor]:
        """The steps for these layers, and their output for `x`. Floats have no `code`."""
        steps: list[Step] = []
        for index, layer in enumerate(layers):
            following = (y for y in layers[index + 1 :] if not isinstance(y, nn.MaxPool2d))
            after, before = next(following, None), x
            if isinstance(layer, nn.Conv2d):
                rectified = isinstance(after, nn.ReLU)
                if code is None:
                    signed = not isinstance(layers[index - 1], nn.ReLU)
                    code = self._code((layer, "input"), x, signed=signed)
                    steps.append(functools.partial(_encoded, code))
                x = layer(x)
                out = self._code((layer, "output"), x, signed=not rectified) if after else None
                steps.append(_convolution(layer, list(before.shape), code, out))
                code = out
            elif code and isinstance(layer, nn.Linear):
                return [*steps, _dense(layer, list(x.shape), *code)], x
            elif code and isinstance(layer, nn.ReLU | nn.MaxPool2d | FlattenChannelsLast):
                x = layer(x)
                if isinstance(layer, nn.MaxPool2d):
                    steps.append(functools.partial(_max_pooled, layer, x.shape))
                elif isinstance(layer, FlattenChannelsLast):
                    steps.append(layer.forward)
            else:
                steps += [functools.partial(_decoded, code)] if code else []
                code = None
                if isinstance(layer, Residual):
                    branch = [nn.ReLU(), layer.first, nn.ReLU(), layer.second]
                    inner, x = self._planned(branch, x, None)
                    steps.append(lambda y, inner=inner: _through(inner, y).add_(y))
                    x += before
                else:
                    steps.append(layer.forward)
                    x = layer(x)
        return steps, x

    def _code(self, place: tuple[nn.Module, str], x: Tensor, *, signed: bool) -> _Code:
        peak = float(x.abs().max() if signed else x.max())
        self._peaks[place] = peak = max(peak, _PEAK_DECAY * self._peaks.get(place, 0), 1e-6)
        return _Code(_HEADROOM * peak / (127 if signed else 255), 128 * signed)


def _through(steps: list[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x


def _bytes(x: Tensor, least: int) -> Tensor:
    # Through int32, because torch has no vector kernel from float32 straight to uint8.
    return x.clamp_(least, 255).int().byte()


def _encoded(code: _Code, x: Tensor) -> Tensor:
    return _bytes(x.mul(1 / code.scale).add_(code.zero + 0.5), 0)


def _decoded(code: _Code, x: Tensor) -> Tensor:
    return x.float().sub_(code.zero).mul_(code.scale)


def _max_pooled(layer: Any, shape: torch.Size, x: Tensor) -> Tensor:
    """torch cannot pool bytes in channels-last memory. Both pools here have a stride of 2."""
    size, before, sides = layer.kernel_size, layer.padding, shape[2:]
    lower, right = (2 * n - 2 + size - before - m for n, m in zip(sides, x.shape[2:], strict=True))
    if before or lower or right:
        x = nn.functional.pad(x, (before, right, before, lower))
    x = functools.reduce(torch.maximum, (x[:, :, i : i + 2 * sides[0] : 2] for i in range(size)))
    return functools.reduce(torch.maximum, (x[..., i : i + 2 * sides[1] : 2] for i in range(size)))


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """int8 weights, with a scale and a zero point for each output channel."""
    whole, scales = in_whole_steps(weight.reshape(len(weight), -1))
    return whole.view(weight.shape), scales, torch.zeros(len(weight), dtype=torch.int64)


def _convolution(layer: nn.Conv2d, shape: list[int], code: _Code, out: _Code | None) -> Step:
    """Bytes with a zero of 0 hold nothing negative, so they also stand for a ReLU that follows."""
    weight, scales, zeros = _quantised(layer.weight)
    geometry = list(layer.stride), list(layer.padding), [1, 1], 1
    packed = _ops.qconv_prepack(weight, scales, *code, *geometry, shape)
    output = (*out, None) if out else (1.0, 0, torch.float32)
    rest = *code, packed, scales, zeros, layer.bias, *geometry, *output
    return lambda x: _ops.qconv_pointwise(x, *rest, "none", [], "")


def _dense(layer: nn.Linear, shape: list[int], scale: float, zero: int) -> Step:
    """With the ReLU that ends every tower."""
    weight, scales, zeros = _quantised(layer.weight)
    if not zero and "avx512_vnni" in cpu_features() and _int_mm_takes_bytes():
        # As fast as the packed kernel there, and packing takes up to 14 ms for each version.
        gains, columns = scales * scale, weight.T
        return lambda x: torch.addcmul(layer.bias, torch._int_mm(x, columns), gains).relu_()
    packed = _ops.qlinear_prepack(weight, shape)
    rest = scale, zero, packed, scales, zeros, layer.bias, 1.0, 0, torch.float32, "relu"
    return lambda x: _ops.qlinear_pointwise(x, *rest, [], "")


@functools.cache
def _int_mm_takes_bytes() -> bool:
    """Whether this private operator multiplies uint8 by int8 exactly. Up to torch 2.11 it can't."""
    x, weight = torch.arange(256).view(4, 64), torch.arange(-64, 64).repeat(8).view(16, 64).T
    try:
        return torch._int_mm(x.byte(), weight.char()).long().equal(x @ weight)
    except (RuntimeError, AttributeError):
        return False
