"""The built-in convolutional networks, each fitted to an image's size."""

import math

import torch
from torch import Tensor, nn

# Each convolution is (filters, kernel, stride, padding); a dense layer of the given width follows.
_CNNS = {
    "small-cnn": ([(16, 8, 4, 0), (32, 4, 2, 0)], 256),
    "nature-cnn": ([(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 512),
    "board-cnn": ([(32, 3, 1, 1), (32, 3, 1, 1), (16, 3, 1, 1)], 128),
}
_SMALLEST_SIDE = 36  # Strided kernels do not fit on less.
_LARGEST_SIDE = 128  # Beyond this, more strided layers keep the dense layer small.
_POOLED_SIDE = 32  # The first layer of pooled-cnn brings any image to about this size.
_MOST_CELLS = 6  # along a side of the map that a pooled network's dense layer reads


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


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


class Pooled(nn.Module):
    """Each channel's maximum, which says what is in the image, and a coarse map of where it is."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.size = -(-height // _MOST_CELLS), -(-width // _MOST_CELLS)
        self.numbers = 1 + -(-height // self.size[0]) * -(-width // self.size[1])

    def forward(self, x: Tensor) -> Tensor:
        means = x
        if self.size != (1, 1):
            means = nn.functional.avg_pool2d(x, self.size, ceil_mode=True)
        return torch.cat([x.amax((2, 3)), means.permute(0, 2, 3, 1).flatten(1)], 1)


def cnn(name: str, height: int, width: int, channels: int) -> tuple[nn.Sequential, int]:
    """A convolutional network that fits the image, and its number of features."""
    if name == "pooled-cnn" and min(height, width) < _SMALLEST_SIDE:
        name = "small-cnn"
    layers: list[nn.Module] = []
    features = 256
    if name.endswith("resnet"):
        for filters in 16, 32, 32:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
            layers += [Residual(filters), Residual(filters)]
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        layers.append(nn.ReLU())
    elif name == "pooled-cnn":
        stride = max(2, round(min(height, width) / _POOLED_SIDE))
        padding = (stride + 1) // 2
        layers.append(nn.Conv2d(channels, 16, 2 * stride, stride, padding))
        height, width = ((n + 2 * padding) // stride - 1 for n in (height, width))
        channels = 16
        for filters in 32, 32, 64:
            layers += [nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(True)]
            layers.append(nn.Conv2d(channels, filters, 3, padding=1))
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        layers.append(nn.ReLU(True))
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
    if name.startswith("pooled"):
        numbers = channels * (pooled := Pooled(height, width)).numbers
        layers += [pooled, nn.LayerNorm(numbers)]
    else:
        numbers = channels * height * width
        layers.append(FlattenChannelsLast())
    return nn.Sequential(*layers, nn.Linear(numbers, features), nn.ReLU(True)), features
