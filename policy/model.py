"""The actor-critic network that both sides build from the settings and the spaces."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..config.resolved import Settings
from ..config.setting import BUILT_IN_NETWORKS
from ..protocol.spaces.spaces import Spaces
from ..system.errors import ConfigError
from ..system.imports import find_part
from .distribution import Distribution, Gaussian
from .feedback import Feedback
from .memory import Memory
from .networks.encoders import BuiltInEncoder, UserEncoder, orthogonal
from .networks.head import Head
from .networks.reader import KEY_SIZE, Reader
from .networks.readers import Readers, leaf_inputs, structure_for
from .networks.recurrent import Gated, Gru, Lstm
from .networks.transformer import Transformer
from .normalisers import ValueHead
from .squashed import Squashed

_MEMORIES = {"lstm": Lstm, "gru": Gru, "transformer": Transformer}
_DISTRIBUTIONS = {"gaussian": Gaussian, "squashed": Squashed}
_IDENTITY_GAIN = 4
Item = TypeVar("Item")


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

    A separate critic has an encoder of its own, and shares only the policy's memory. It reads all
    of `Spaces.leaves`, and the policy only its `policy_leaves`. The model is always in evaluation
    mode, so that the same weights give the same probabilities on an actor and in the learner.
    """

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.settings, self.spaces, self.fixed_shapes = settings, spaces, False
        self.built_in = settings.network in BUILT_IN_NETWORKS
        self.structure = structure_for(settings, spaces)
        self.leaves = leaf_inputs(settings, spaces, self.structure)
        self.policy_leaves = self.policy_inputs(self.leaves)
        self.inputs = nn.ModuleList(self.leaves)
        self.convolutional = any(leaf.axes for leaf in self.leaves)
        names_a_cnn = self.built_in and settings.network not in ("auto", "structured", "mlp")
        if names_a_cnn and not self.convolutional:
            raise ConfigError(
                f"network is {settings.network}, but the observation {spaces.observation} holds no "
                "image. Use network auto or mlp."
            )
        privileged = len(self.policy_leaves) < len(self.leaves)
        self.structured = any(self.structure) or any(leaf.feature for leaf in spaces.leaves)
        """Whether the encoder has more than a CNN and an MLP."""
        self.same_inputs = not (privileged or self.structured)
        if privileged and settings.critic == "shared":
            raise ConfigError(
                "critic is shared, but this run's critic reads what the policy may not see. "
                "Leave critic out."
            )
        self.encoder, self.value_encoder = self.new_encoder(settings), None
        plain = self.built_in and not self.convolutional and settings.network != "structured"
        if privileged or settings.critic == "separate" or (settings.critic == "auto" and plain):
            self.value_encoder = self.new_encoder(settings, critic=True)
        self.critic_features = (self.value_encoder or self.encoder).features
        self.feedback, features = Feedback(settings, spaces), self.encoder.features
        self.memory = build_memory(settings, features + self.feedback.size)
        self.state_size = self.memory.state_size + self.feedback.size if self.memory else 0
        recalled = self.memory.outputs if self.memory else 0
        name = settings.distribution if spaces.continuous_size else "gaussian"  # among agents
        kind = find_part("distribution", name, _DISTRIBUTIONS, Distribution)
        self.distribution = distribution = kind(spaces, settings)
        others, readers = distribution.outputs_each * distribution.numbers, self.encoder.readers
        self.policy_head = Head(
            features + recalled, spaces.choice_counts, others, readers.each if readers else ()
        )
        self.value_head = ValueHead(self.critic_features + recalled, len(settings.tasks))
        for encoder in (self.encoder, self.value_encoder) if self.convolutional else ():
            if encoder is not None:
                encoder.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.policy_head.bias.device

    @property
    def reads_one_box(self) -> bool:
        """Whether the policy is a built-in MLP or CNN on one Box, apart from any identity."""
        alone = len(self.policy_leaves) == 1 + bool(self.spaces.identity)
        plain = self.built_in and not self.structured
        return alone and plain and self.policy_leaves[0].leaf.kind == "box"

    def fix_shapes(self, unroll_steps: int) -> None:
        """Keep to few shapes from now on, since a GPU needs a graph and tuning for each."""
        self.fixed_shapes = True
        if isinstance(self.memory, Gated):
            self.memory.most_resets = unroll_steps

    def new_encoder(
        self, settings: Settings, *, critic: bool = False
    ) -> BuiltInEncoder | UserEncoder:
        """An encoder of the policy's inputs, or for a `critic` of all of them."""
        spaces, identified = self.spaces, self.spaces.identity is not None
        leaves = self.leaves if critic else self.policy_leaves
        layers = settings.hidden, settings.activation, critic and settings.critic_norm
        if self.built_in:
            places, readers = range(len(leaves)) if critic else spaces.policy_leaves, None
            if any(self.structure):
                inputs = dict(zip(places, leaves, strict=True))
                counts = () if critic else spaces.choice_counts
                readers = Readers(self.structure, inputs, counts, attention=settings.attention)
            return BuiltInEncoder(
                leaves, settings.network, *layers, identified=identified, readers=readers
            )
        space, beside = spaces.observation if critic else spaces.policy_observation, None
        if critic and spaces.team_state:
            beside = BuiltInEncoder(leaves[len(space.leaves) :], "mlp", *layers)
        return UserEncoder(leaves, space, settings.network, beside, identified=identified)

    def initialise(self, *, uneven: bool = False) -> None:
        """Draw the first weights. This is slow for large layers, so only the learner does it.

        With `uneven`, an MLP's choices depend on its observation from the start. An agent can learn
        to read its partner's actions only if they already carry information.
        """
        for encoder in (self.encoder, self.value_encoder) if self.built_in else ():
            for layer in encoder.modules() if encoder is not None else ():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.to(memory_format=torch.contiguous_format)  # pyright: ignore[reportCallIssue]
                    orthogonal(layer).to(memory_format=torch.channels_last)  # pyright: ignore
        for module in self.modules():
            if isinstance(module, Reader):
                module.initialise()
        if self.spaces.identity:
            self._initialise_identity()
        orthogonal(self.policy_head, 0.01)
        self.policy_head.bias.data[self.policy_head.plain :] = KEY_SIZE**-0.5
        orthogonal(self.value_head.linear, 0.1)
        if uneven and self.built_in and not (self.convolutional or self.policy_head.slots):
            self.policy_head.weight.data[: self.distribution.logits] *= 200

    def _initialise_identity(self) -> None:
        """Give agents that see the same different first weights, or they would get equal gradients.

        Other agents start alike. They then differ only as far as that raises the return, and so
        play better in a program that does not say which agent is playing.
        """
        encoder, apart = self.encoder, self.spaces.look_alike
        if encoder.gate is not None and apart:
            nn.init.normal_(encoder.gate.shifts)
        if isinstance(encoder, BuiltInEncoder) and encoder.mlp is not None:
            end = sum(self.policy_leaves[i].width for i in encoder.flat)
            readers: list[Any] = [encoder.mlp[0], *(x.context for x in encoder.sets)]
            for layer in readers:
                layer.weight.data[:, end - self.leaves[-1].width : end] *= _IDENTITY_GAIN * apart

    def arrange(self, raw: Sequence[Tensor]) -> list[Tensor]:
        """Raw leaves [N, *shape] in the layout that the other methods take."""
        return [leaf.arrange(x) for leaf, x in zip(self.leaves, raw, strict=True)]

    def floats(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [leaf(x) for leaf, x in zip(self.leaves, observations, strict=True)]

    def policy_inputs(self, inputs: Sequence[Item]) -> list[Item]:
        """Of one item for each leaf, those that the policy reads."""
        return [inputs[index] for index in self.spaces.policy_leaves]

    def completed(self, raw: Mapping[int, Tensor], agents: Sequence[int]) -> list[Tensor]:
        """Floats for every leaf, from the raw ones that a program gave, by their places.

        The identity is the mean of the `agents`', or of all if there are none. Whatever else is
        missing is 0, which for a normalised number is its mean.
        """
        count, floats = next(iter(raw.values())).shape[0], []
        for index, leaf in enumerate(self.leaves):
            given = index in raw
            floats.append(
                leaf(leaf.arrange(raw[index])) if given else torch.zeros(count, *leaf.float_shape)
            )
        if self.spaces.identity:
            leaf = self.leaves[-1]
            playing = torch.tensor(agents) if agents else leaf.choice
            floats[-1] = floats[-1] + leaf(playing[:, None]).mean(0)
        return floats

    @property
    def input_size(self) -> int:
        return sum(leaf.width for leaf in self.leaves[: len(self.spaces.observation.leaves)])

    def inputs_from(self, observations: Any) -> Tensor:
        """[N, input_size]: raw observations, with any leading axes, as flat normalised floats."""
        parts = zip(self.leaves, self.spaces.observation.flatten(observations), strict=False)
        floats = (leaf(leaf.arrange(x.reshape(-1, *leaf.leaf.shape))) for leaf, x in parts)
        return torch.cat([x.flatten(1) for x in floats], 1)

    def policy_features(self, observations: Sequence[Tensor]) -> Tensor:
        """Before any memory. It touches no leaf that only the critic reads."""
        pairs = zip(self.policy_leaves, self.policy_inputs(observations), strict=True)
        return self.encoder([leaf(x) for leaf, x in pairs])

    def encode(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The policy's features and the value's, before any memory."""
        return self.encode_floats(self.floats(observations))

    def encode_floats(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        features = self.encoder(self.policy_inputs(inputs))
        if self.value_encoder is None:
            return features, self.without_keys(features)
        return features, self.value_encoder(inputs)

    def without_keys(self, policy: Tensor) -> Tensor:
        """What a shared critic and the memory read of the policy's features."""
        return policy[..., keys:] if (keys := self.policy_head.key_numbers) else policy

    def remember(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Pass one step's features through the memory, if there is one.

        The next state is whole only once `feedback.note` has written the step into it.
        """
        if self.memory is None:
            return features, state
        own, last = state[:, : self.memory.state_size], state[:, self.memory.state_size :]
        hidden, own = self.memory.step(torch.cat([self.without_keys(features), last], 1), own)
        return torch.cat([features, hidden], -1), torch.cat([own, last], 1)

    def memory_inputs(
        self, policy: Tensor, state: Tensor, feedback: Tensor, resets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of `Memory.unroll`, for features [B, L, F] and `resets` [B, L].

        `feedback` [B, T, size] is that of each step, and the `state` has the one before them.
        """
        policy, size, steps = self.without_keys(policy), self.feedback.size, policy.shape[1] - 1
        if not size:
            return policy, state, resets
        last = torch.cat([state[:, None, -size:], feedback[:, :steps] * ~resets[:, :-1, None]], 1)
        return torch.cat([policy, last], -1), state[:, :-size], resets

    def beside(self, policy: Tensor, critic: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        """What the two heads read: their own features, and the memory's output."""
        policy = torch.cat([policy, recalled], -1)
        if self.value_encoder is None:
            return policy, self.without_keys(policy)
        return policy, torch.cat([critic, recalled], -1)

    def both(self, inputs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One step from floats: the distribution's outputs, the values, and the next state."""
        policy, critic = self.encode_floats(inputs)
        if self.memory is not None:
            joined, state = self.remember(policy, state)
            policy, critic = self.beside(policy, critic, joined[:, policy.shape[1] :])
        return self.policy_head(policy), self.value_head.in_reward_units(critic), state

    def act(self, observations: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the distribution's outputs, and the next state."""
        features, state = self.remember(self.policy_features(observations), state)
        return self.policy_head(features), state

    def act_on_floats(self, inputs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.remember(self.encoder(self.policy_inputs(inputs)), state)
        return self.policy_head(features), state

    def value(self, observations: Sequence[Tensor], state: Tensor) -> Tensor:
        return self.both(self.floats(observations), state)[1]
