"""The actor-critic network that both sides build from the settings and the spaces."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..config.fields import BUILT_IN_NETWORKS
from ..config.resolved import Settings
from ..protocol.spaces.space import Spaces
from ..system.errors import ConfigError
from ..system.imports import find_part
from .distribution import Distribution, Gaussian
from .memory import Memory
from .networks.encoders import BuiltInEncoder, UserEncoder, orthogonal
from .networks.inputs import LeafInput
from .networks.recurrent import Gru, Lstm
from .networks.transformer import Transformer
from .normalisers import ValueHead
from .squashed import Squashed

_MEMORIES = {"lstm": Lstm, "gru": Gru, "transformer": Transformer}
_DISTRIBUTIONS = {"gaussian": Gaussian, "squashed": Squashed}


def build_memory(settings: Settings, inputs: int) -> Memory | None:
    if settings.memory == "none":
        return None
    memory = find_part("memory", settings.memory, _MEMORIES, Memory)(inputs, settings)
    if not (isinstance(size := getattr(memory, "state_size", None), int) and size > 0):
        raise ConfigError(
            f"memory {settings.memory} must set state_size to a whole number above 0."
        )
    return memory


class Model(nn.Module):
    """Inputs, an encoder, an optional memory, and the policy and value heads.

    A separate critic has an encoder of its own, and shares only the policy's memory. The model is
    always in evaluation mode, so that the same weights give the same probabilities on an actor and
    in the learner.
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
        self.same_inputs = True
        self.encoder, self.value_encoder = self._encoder(settings), None
        plain = self.built_in and not self.convolutional and settings.memory == "none"
        if settings.critic == "separate" or (settings.critic == "auto" and plain):
            self.value_encoder = self._encoder(settings, norm=settings.critic_norm)
        self.memory = build_memory(settings, features := self.encoder.features)
        self.state_size = self.memory.state_size if self.memory else 0
        features += self.memory.outputs if self.memory else 0
        name = settings.distribution if spaces.continuous_size else "gaussian"  # among agents
        kind = find_part("distribution", name, _DISTRIBUTIONS, Distribution)
        self.distribution = distribution = kind(spaces, settings)
        outputs = distribution.logits + distribution.outputs_each * distribution.numbers
        self.policy_head = nn.Linear(features, outputs)
        self.value_head = ValueHead(features, len(settings.tasks))
        for encoder in (self.encoder, self.value_encoder) if self.convolutional else ():
            if encoder is not None:
                encoder.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        self.eval()

    def _encoder(self, settings: Settings, *, norm: bool = False) -> BuiltInEncoder | UserEncoder:
        if self.built_in:
            return BuiltInEncoder(
                self.leaves, settings.network, settings.hidden, settings.activation, norm
            )
        return UserEncoder(self.leaves, self.spaces.observation, settings.network)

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

    @property
    def input_size(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def inputs_from(self, observations: Any) -> Tensor:
        """[N, input_size]: raw observations, with any leading axes, as flat normalised floats."""
        parts = zip(self.leaves, self.spaces.observation.flatten(observations), strict=True)
        arranged = self.arrange([x.reshape(-1, *source.leaf.shape) for source, x in parts])
        return torch.cat([x.flatten(1) for x in self.floats(arranged)], 1)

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

    def beside(self, policy: Tensor, critic: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        """What the two heads read: their own features, and the memory's output."""
        policy = torch.cat([policy, recalled], -1)
        return policy, policy if self.value_encoder is None else torch.cat([critic, recalled], -1)

    def both(self, observations: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One step: the distribution's outputs, the values, and the next state."""
        policy, critic = self.encode(observations)
        if self.memory is not None:
            recalled, state = self.memory.step(policy, state)
            policy, critic = self.beside(policy, critic, recalled)
        return self.policy_head(policy), self.value_head.in_reward_units(critic), state

    def act(self, observations: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the distribution's outputs, and the next state."""
        features, state = self.remember(self.encoder(self.floats(observations)), state)
        return self.policy_head(features), state

    def value(self, observations: Sequence[Tensor], state: Tensor) -> Tensor:
        return self.both(observations, state)[1]
