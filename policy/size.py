"""How large a model would be, found without building it."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
from torch import nn

from ..config.resolved import Settings
from ..config.setting import BUILT_IN_NETWORKS
from ..protocol.spaces.spaces import Spaces
from ..system.errors import ConfigError
from .model import Model
from .networks.entities import EntityEncoder
from .networks.inputs import SharedInput

MOST_OPTIONS = 10**7
MOST_ELEMENTS = 10**9


class ModelSize(NamedTuple):
    parameters: int
    step_bytes: int
    """Of one step's inputs and activations as floats."""
    feature_bytes: int
    """Of one step's features and outputs."""
    convolutional: bool


def model_size(settings: Settings, spaces: Spaces) -> ModelSize:
    """A user's own network is left out, since only running it could tell."""
    leaves = spaces.leaves
    if sum(leaf.size for leaf in leaves + spaces.action.leaves) > MOST_ELEMENTS:
        raise ConfigError(f"The spaces have over {MOST_ELEMENTS:,} numbers. Make them smaller.")
    one_hot = sum(sum(leaf.counts) for leaf in leaves)
    for leaf in leaves:
        one_hot += sum(sum(x.counts) for x in leaf.feature.leaves) if leaf.feature else 0
    if max(one_hot, sum(spaces.choice_counts)) > MOST_OPTIONS:
        raise ConfigError(
            f"The spaces have more than {MOST_OPTIONS:,} discrete options. "
            "Split a large Discrete into the digits of a MultiDiscrete."
        )
    if settings.network not in BUILT_IN_NETWORKS:
        settings = dataclasses.replace(settings, network="mlp", hidden=(1,))
    with torch.device("meta"):
        model = Model(settings, spaces)
    numbers = sum(leaf.width for leaf in model.leaves)
    numbers += 2 * (one_hot - sum(sum(leaves[i].counts) for i in model.structure.ids))
    numbers += sum(x.out_features for x in model.modules() if isinstance(x, nn.Linear))
    entities = sum(leaf.shape[0] for leaf in leaves if leaf.feature)
    entities += sum(math.prod(x.sides) for x in model.leaves if isinstance(x, SharedInput))
    numbers += entities**2 * settings.attention
    numbers += entities * EntityEncoder.features * (1 + bool(model.value_encoder))
    images = [leaf for leaf in model.leaves if leaf.axes]
    towers: Any = (model.value_encoder or model.encoder).cnns
    for leaf, tower in zip(images, towers, strict=True):
        area = leaf.shape[0] * leaf.shape[1]
        for layer in tower.modules():
            if isinstance(layer, nn.Conv2d):
                area //= layer.stride[0] * layer.stride[1]
                numbers += area * layer.out_channels
            elif isinstance(layer, nn.MaxPool2d):
                area //= 4
    head = model.policy_head
    features = head.in_features + head.key_numbers + 4 * head.outputs + 4 * model.state_size
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return ModelSize(parameters, 4 * (numbers + features), 4 * features, model.convolutional)
