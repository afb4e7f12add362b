"""The actor-critic network that both sides build from the settings and the spaces."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..protocol.config.fields import BUILT_IN_NETWORKS
from ..protocol.config.resolved import Settings
from ..protocol.errors import ConfigError
from ..protocol.spaces.space import Spaces
from .distribution import Distribution
from .networks.encoders import BuiltInEncoder, UserEncoder, orthogonal
from .networks.inputs import LeafInput
from .networks.lstm import Lstm
from .normalisers import ValueHead


class Model(nn.Module):
    """Inputs, an encoder, an optional memory, and the policy and value heads.

    A plain MLP has a second encoder for the value. It is always in evaluation mode, so that the
    same weights give the same probabilities on an actor and in the learner.
    """

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.built_in = settings.network in BUILT_IN_NETWORKS
        as_image = self.built_in and settings.network != "mlp"
        self.leaves = [
            LeafInput(leaf, normalise=settings.normalise_observations, as_image=as_image)
            for leaf in spaces.observation.leaves
        ]
        self.inputs = nn.ModuleList(self.leaves)
        self.convolutional = any(leaf.axes for leaf in self.leaves)
        if as_image and settings.network != "auto" and not self.convolutional:
            raise ConfigError(
                f"network is {settings.network}, but the observation {spaces.observation} holds no "
                "image. Use network auto or mlp."
            )
        if self.built_in:
            self.encoder = BuiltInEncoder(self.leaves, settings.network, settings.hidden)
        else:
            self.encoder = UserEncoder(self.leaves, spaces.observation, settings.network)
        self.value_encoder = None
        if self.built_in and not self.convolutional and not settings.lstm:
            self.value_encoder = BuiltInEncoder(self.leaves, settings.network, settings.hidden)
        features = self.encoder.features
        self.memory = Lstm(features, settings.lstm_size) if settings.lstm else None
        self.state_size = 2 * settings.lstm_size * settings.lstm
        features += settings.lstm_size * settings.lstm  # The heads also see past the memory.
        self.distribution = Distribution(spaces, settings.initial_std)
        self.policy_head = nn.Linear(features, self.distribution.logits + spaces.continuous_size)
        self.value_head = ValueHead(features, len(settings.tasks))
        if self.convolutional:
            self.encoder.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        self.eval()

    def initialise(self, *, uneven: bool = False) -> None:
        """Draw the first weights. This is slow for large layers, so only the learner does it.

        With `uneven`, an MLP's choices depend on its observation from the start. Partners need
        that: a signal that means nothing is not heeded, and one that is not heeded is not learned.
        """
        for encoder in (self.encoder, self.value_encoder) if self.built_in else ():
            for layer in encoder.modules() if encoder is not None else ():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.to(memory_format=torch.contiguous_format)  # pyright: ignore[reportCallIssue]
                    orthogonal(layer).to(memory_format=torch.channels_last)  # pyright: ignore
        orthogonal(self.policy_head, 0.01)
        orthogonal(self.value_head.linear, 0.1)
        if uneven and self.built_in and not self.convolutional:
            self.policy_head.weight.data[: self.distribution.logits] *= 200

    def arrange(self, raw: Sequence[Tensor]) -> list[Tensor]:
        """Raw leaves [N, *shape] in the layout that the other methods take."""
        return [leaf.arrange(x) for leaf, x in zip(self.leaves, raw, strict=True)]

    def floats(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [leaf(x) for leaf, x in zip(self.leaves, observations, strict=True)]

    def encode(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The policy's features and the value's, before any memory."""
        inputs = self.floats(observations)
        features = self.encoder(inputs)
        return features, features if self.value_encoder is None else self.value_encoder(inputs)

    def remember(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Pass one step's features through the memory, if there is one."""
        if self.memory is None:
            return features, state
        hidden, state = self.memory.step(features, state)
        return torch.cat([features, hidden], -1), state

    def act(self, observations: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the distribution's outputs, and the next state."""
        features, state = self.remember(self.encoder(self.floats(observations)), state)
        return self.policy_head(features), state

    def value(self, observations: Sequence[Tensor], state: Tensor) -> Tensor:
        features, _ = self.remember(self.encode(observations)[1], state)
        return self.value_head.in_reward_units(features)
