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
from .cnns import cnn
from .entities import EntityEncoder, EntityInput
from .inputs import LeafInput
from .readers import Readers

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

_ACTIVATIONS = {"tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)  # pyright: ignore[reportArgumentType]
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, widths: Sequence[int], activation: str, norm: bool) -> nn.Sequential:
    """With `norm` the activation is ReLU, because tanh is slow to fit an even function."""
    pairs = itertools.pairwise([inputs, *widths])
    bend = nn.ReLU(True) if norm or activation == "relu" else _ACTIVATIONS[activation]()
    layers = ([nn.Linear(a, b), *[nn.LayerNorm(b)] * norm, bend] for a, b in pairs)
    return nn.Sequential(*itertools.chain(*layers))


class Gate(nn.Module):
    """Scales and shifts features by what their network does not read. At first it does nothing."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.gains = nn.Parameter(torch.zeros(features, inputs))
        self.shifts = nn.Parameter(torch.zeros(features, inputs))

    def forward(self, features: Tensor, by: Tensor) -> Tensor:
        return features * (1 + by @ self.gains.T) + by @ self.shifts.T


class BuiltInEncoder(nn.Module):
    """A CNN for each image and one MLP for everything else, side by side.

    The MLP reads each structure through a `Reader`, and any other sequence of entities through an
    `EntityEncoder`. The readers' keys come before the `features` in the result.
    """

    def __init__(
        self,
        inputs: Sequence[LeafInput],
        network: str,
        hidden: Sequence[int],
        activation: str,
        norm: bool,
        *,
        identified: bool = False,
        readers: Readers | None = None,
    ) -> None:
        """If `identified`, the last input says which agent is playing."""
        super().__init__()
        self.images = [i for i, leaf in enumerate(inputs) if leaf.axes]
        self.readers, taken = readers, readers.taken if readers else ()
        unread = {i: leaf for i, leaf in enumerate(inputs) if i not in taken}
        sequences = {i: leaf for i, leaf in unread.items() if isinstance(leaf, EntityInput)}
        self.sequences = list(sequences)
        self.flat = [i for i in unread if i not in self.images + self.sequences]
        if identified and len(self.images) == len(inputs) - 1:
            # With only images beside it, the identity enters through the gate alone.
            self.flat = []
        name = "small-cnn" if network in ("auto", "structured") else network
        towers = [cnn(name, *inputs[i].shape) for i in self.images]
        self.cnns = nn.ModuleList(tower for tower, _ in towers)
        self.image_features = [features for _, features in towers]
        self.features = sum(self.image_features)
        self.gate = Gate(inputs[-1].width, self.features) if identified and towers else None
        words = readers.word_features if readers and towers else 0
        self.word_gate = Gate(words, self.features) if words else None
        flat = sum(inputs[i].width for i in self.flat)
        self.sets = nn.ModuleList(EntityEncoder(x.numbers, flat) for x in sequences.values())
        flat += EntityEncoder.features * len(sequences) + (readers.features if readers else 0)
        self.mlp = mlp(flat, hidden, activation, norm) if flat else None
        self.features += hidden[-1] if flat else 0

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        towers = zip(self.cnns, self.images, strict=True)
        parts = [tower(inputs[i].permute(0, 3, 1, 2)) for tower, i in towers]
        if self.gate is not None:
            parts = [self.gate(_joined(parts), inputs[-1])]
        read, keys = self.readers(inputs) if self.readers else ([], [])
        if self.word_gate is not None:
            parts = [self.word_gate(_joined(parts), _joined(read)[:, : self.word_gate.inputs])]
        if self.mlp is not None:
            flat = [_joined([inputs[i] for i in self.flat])] if self.flat else []
            sets = zip(self.sets, self.sequences, strict=True)
            pooled = [encoder(inputs[i], flat[0] if flat else None) for encoder, i in sets]
            parts.append(self.mlp(_joined(flat + pooled + read)))
        return _joined(keys + parts)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class UserEncoder(nn.Module):
    """The user's module. It sees the observation's own tree and shapes, as floats.

    Of the inputs beyond that tree, the agent's identity gates the module's features, and
    `beside` reads a team's state.
    """

    def __init__(
        self,
        inputs: Sequence[LeafInput],
        space: Space,
        name: str,
        beside: BuiltInEncoder | None = None,
        *,
        identified: bool = False,
    ) -> None:
        super().__init__()
        self.readers = None
        self.space, self.beside, own = space, beside, inputs[: len(space.leaves)]
        self.shapes = [
            x.float_shape if x.leaf.counts or x.leaf.feature else x.leaf.shape for x in own
        ]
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
        for source in own if getattr(self.module, "raw_pixels", False) else ():
            source.normaliser = None if source.leaf.image_axes else source.normaliser
        with torch.no_grad():
            output = self._by_module([torch.zeros(2, *leaf.float_shape) for leaf in own])
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            got = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ConfigError(
                f"For 2 observations, {name} returned {got}. Return one tensor [2, features]; "
                "pronk adds the policy and value heads."
            )
        self.module_features = output.shape[1]
        self.gate = Gate(inputs[-1].width, self.module_features) if identified else None
        self.features = self.module_features + (beside.features if beside else 0)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = self._by_module(inputs)
        if self.gate is not None:
            features = self.gate(features, inputs[-1])
        if self.beside is None:
            return features
        return torch.cat([features, self.beside(inputs[len(self.shapes) :])], -1)

    def _by_module(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = zip(inputs, self.shapes, self.space.leaves, strict=False)
        shaped = (x if leaf.feature else x.reshape(-1, *shape) for x, shape, leaf in parts)
        return self.module(self.space.assemble(shaped))

    @classmethod
    def _gym_space(cls, space: Space, shapes: Any) -> Any:
        from gymnasium import spaces

        children = [cls._gym_space(child, shapes) for child in space.children]
        if space.kind == "dict":
            return spaces.Dict(list(zip(space.keys, children, strict=True)))
        return spaces.Tuple(children) if children else spaces.Box(-math.inf, math.inf, next(shapes))
