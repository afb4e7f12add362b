"""Networks that turn a list of float inputs into one feature vector."""

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ...protocol.spaces.space import Space
from ...system.errors import ConfigError
from ...system.imports import import_callable
from .inputs import LeafInput

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

# Each convolution is (filters, kernel, stride, padding); a dense layer of the given width follows.
_CNNS = {
    "small-cnn": ([(16, 8, 4, 0), (32, 4, 2, 0)], 256),
    "nature-cnn": ([(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 512),
    "board-cnn": ([(32, 3, 1, 1), (32, 3, 1, 1), (16, 3, 1, 1)], 128),
}
_SMALLEST_SIDE = 36  # Strided kernels do not fit on less.
_LARGEST_SIDE = 128  # Beyond this, more strided layers keep the dense layer small.


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)  # pyright: ignore[reportArgumentType]
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, widths: Sequence[int], activation: str, norm: bool) -> nn.Sequential:
    """ReLU is the default, because on centred inputs tanh is slow to fit an even function."""
    pairs = itertools.pairwise([inputs, *widths])
    bend = nn.Tanh() if activation == "tanh" else nn.ReLU(True)
    layers = ([nn.Linear(a, b), *[nn.LayerNorm(b)] * norm, bend] for a, b in pairs)
    return nn.Sequential(*itertools.chain(*layers))


class FlattenChannelsLast(nn.Module):
    """Flattens in memory order, which copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class FoldedConv2d(nn.Conv2d):
    """In bf16 on a CPU, reads each stride's worth of columns as one column with more channels.

    In channels-last memory that copies nothing, and oneDNN is faster without the stride.
    """

    def forward(self, input: Tensor) -> Tensor:
        fold = self.stride[1]
        if not (input.is_cpu and input.dtype == torch.bfloat16) or self.padding != (0, 0):
            return super().forward(input)
        if input.shape[3] % fold or self.kernel_size[1] % fold:
            return super().forward(input)
        x, weight = (
            whole.permute(0, 2, 3, 1).unflatten(2, (-1, fold)).flatten(3).permute(0, 3, 1, 2)
            for whole in (input, self.weight)
        )
        return nn.functional.conv2d(x, weight, self.bias, (self.stride[0], 1))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


def cnn(name: str, height: int, width: int, channels: int) -> tuple[nn.Sequential, int]:
    """A convolutional network that fits the image, and its number of features."""
    layers: list[nn.Module] = []
    if name == "impala-resnet":
        for filters in 16, 32, 32:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
            layers += [_Residual(filters), _Residual(filters)]
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        layers.append(nn.ReLU())
        features = 256
    else:
        plan, features = _CNNS[name]
        if min(height, width) < _SMALLEST_SIDE and name != "board-cnn":
            stride = 2 if min(height, width) >= 16 else 1
            plan, features = [(16, 3, stride, stride - 1), (32, 3, stride, stride - 1)], 128
        extra = max(0, math.ceil(math.log2(math.sqrt(height * width) / _LARGEST_SIDE)))
        for filters, kernel, stride, padding in [*plan, *[(64, 3, 2, 1)] * extra]:
            layers += [FoldedConv2d(channels, filters, kernel, stride, padding), nn.ReLU(True)]
            height, width = ((n + 2 * padding - kernel) // stride + 1 for n in (height, width))
            channels = filters
    dense = nn.Linear(channels * height * width, features)
    return nn.Sequential(*layers, FlattenChannelsLast(), dense, nn.ReLU(True)), features


class BuiltInEncoder(nn.Module):
    """A CNN for each image and one MLP for everything else, side by side."""

    def __init__(
        self,
        inputs: Sequence[LeafInput],
        network: str,
        hidden: Sequence[int],
        activation: str,
        norm: bool,
    ) -> None:
        super().__init__()
        self.is_image = [leaf.axes is not None for leaf in inputs]
        name = "small-cnn" if network == "auto" else network
        towers = [cnn(name, *leaf.shape) for leaf in inputs if leaf.axes]
        self.cnns = nn.ModuleList(tower for tower, _ in towers)
        flat = sum(leaf.width for leaf in inputs if not leaf.axes)
        self.mlp = mlp(flat, hidden, activation, norm) if flat else None
        self.features = sum(features for _, features in towers) + (hidden[-1] if flat else 0)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        images = itertools.compress(inputs, self.is_image)
        parts = [tower(x.permute(0, 3, 1, 2)) for tower, x in zip(self.cnns, images, strict=True)]
        if self.mlp is not None:
            flat = [x for x, image in zip(inputs, self.is_image, strict=True) if not image]
            parts.append(self.mlp(_joined(flat)))
        return _joined(parts)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class UserEncoder(nn.Module):
    """The user's module. It sees the observation's own tree and shapes, as floats."""

    def __init__(self, inputs: Sequence[LeafInput], space: Space, name: str) -> None:
        super().__init__()
        self.space = space
        self.shapes = [(x.width,) if x.leaf.counts else x.leaf.shape for x in inputs]
        factory = import_callable(name)
        wants_space = any(
            parameter.default is parameter.empty and parameter.kind <= 1  # positional
            for parameter in inspect.signature(factory).parameters.values()
        )
        self.module = (
            factory(self._gym_space(space, iter(self.shapes))) if wants_space else factory()
        )
        if not isinstance(self.module, nn.Module):
            raise ConfigError(f"{name} returned {self.module!r:.60}. Return a torch.nn.Module.")
        self.module.eval()
        with torch.no_grad():
            output = self([torch.zeros(2, leaf.width) for leaf in inputs])
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            got = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ConfigError(
                f"For 2 observations, {name} returned {got}. Return one tensor [2, features]; "
                "pronk adds the policy and value heads."
            )
        self.features = output.shape[1]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        shaped = (x.reshape(-1, *shape) for x, shape in zip(inputs, self.shapes, strict=True))
        return self.module(self.space.assemble(shaped))

    @classmethod
    def _gym_space(cls, space: Space, shapes: Any) -> Any:
        from gymnasium import spaces

        children = [cls._gym_space(child, shapes) for child in space.children]
        if space.kind == "dict":
            return spaces.Dict(list(zip(space.keys, children, strict=True)))
        return spaces.Tuple(children) if children else spaces.Box(-math.inf, math.inf, next(shapes))
