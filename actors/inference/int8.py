"""A convolutional tower in int8, on oneDNN's kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...policy.model import Model
from ...policy.networks.encoders import BuiltInEncoder, FlattenChannelsLast
from ...policy.networks.inputs import LeafInput, interleaved
from ...policy.weights import in_whole_steps
from ...system.machine import cpu_features
from .plain import Inference, Observations

_HEADROOM = 1.25
_PEAK_DECAY = 0.9
_ops: Any = torch.ops.onednn


def can_quantise(tower: nn.Module) -> bool:
    kinds = (nn.Conv2d, nn.Linear, nn.ReLU, FlattenChannelsLast)
    return all(isinstance(layer, kinds) for layer in tower.children())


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


class Int8Tower:
    """Stands in for `tower(leaf(x))`, where a ReLU follows every convolution and dense layer."""

    def __init__(self, leaf: LeafInput, tower: nn.Module) -> None:
        self._leaf = leaf
        self._layers = [layer for layer in tower.children() if not isinstance(layer, nn.ReLU)]
        self._peaks = [0.0] * len(self._layers)
        self._steps: list[Callable[[Tensor], Tensor]] = []

    def refresh(self, sample: Tensor) -> None:
        """Quantise the tower's current weights, with activation ranges from this sample."""
        scale, zero = 1 / 255, 0
        if (normaliser := self._leaf.normaliser) is not None:
            scale, zero = normaliser.clip / 127, 128
            self._gain = normaliser.scale / scale
            self._shift = zero + 0.5 - normaliser.mean * self._gain
        self._steps = []
        x = self._leaf(sample).permute(0, 3, 1, 2)
        for index, layer in enumerate(self._layers):
            if isinstance(layer, FlattenChannelsLast):
                x = layer(x)
                self._steps.append(layer.forward)
            elif isinstance(layer, nn.Linear):
                self._steps.append(_dense(layer, list(x.shape), scale, zero))
            elif isinstance(layer, nn.Conv2d):
                shape, x = list(x.shape), layer(x).relu_()
                self._peaks[index] = max(float(x.max()), _PEAK_DECAY * self._peaks[index], 1e-6)
                out_scale = _HEADROOM * self._peaks[index] / 255
                self._steps.append(_convolution(layer, shape, scale, zero, out_scale))
                scale, zero = out_scale, 0

    def __call__(self, arranged: Tensor) -> Tensor:
        x = arranged
        if self._leaf.normaliser is not None:
            x = x.float()
            # Through int32, because torch has no vector kernel from float32 straight to uint8.
            x = torch.addcmul(self._shift, x, self._gain, out=x).clamp_(1, 255).int().byte()
        x = x.permute(0, 3, 1, 2)
        for step in self._steps:
            x = step(x)
        return x


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """int8 weights, with a scale and a zero point for each output channel."""
    whole, scales = in_whole_steps(weight.reshape(len(weight), -1))
    return whole.view(weight.shape), scales, torch.zeros(len(weight), dtype=torch.int64)


def _convolution(
    layer: nn.Conv2d, shape: list[int], scale: float, zero: int, out_scale: float
) -> Callable[[Tensor], Tensor]:
    weight, scales, zeros = _quantised(layer.weight)
    geometry = list(layer.stride), list(layer.padding), [1, 1], 1
    packed = _ops.qconv_prepack(weight, scales, scale, zero, *geometry, shape)
    rest = scale, zero, packed, scales, zeros, layer.bias, *geometry, out_scale, 0, None, "relu"
    return lambda x: _ops.qconv_pointwise(x, *rest, [], "")


def _dense(
    layer: nn.Linear, shape: list[int], scale: float, zero: int
) -> Callable[[Tensor], Tensor]:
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
