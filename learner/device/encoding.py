"""Running the model's encoder on many observations, in the precision that is fastest."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.model import Model
from ...policy.networks.inputs import LeafInput
from .precision import use_bf16

_CACHED_ELEMENTS = 1 << 19


class Encoding:
    """Each method gives what `Model.encode` does: the policy's features and the value's."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self._model, self._chunk_steps = model, settings.minibatch_steps
        self.bf16 = use_bf16(settings, model, model.device)
        self._two_vector_encoders = model.value_encoder is not None and not model.convolutional

    def at_once(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        model = self._model
        if not model.convolutional:
            return model.encode(observations)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        inputs = [as_floats(*pair, dtype) for pair in zip(model.leaves, observations, strict=True)]
        with contextlib.ExitStack() as precision:
            if self.bf16:
                device = inputs[0].device.type
                precision.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            policy = model.encoder(model.policy_inputs(inputs)).float()
            critic = model.without_keys(policy)
            if model.value_encoder is not None:
                critic = model.value_encoder(inputs).float()
        return policy, critic

    def in_chunks(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Images as floats are large, so a whole batch of them is never held at once."""
        if self._two_vector_encoders and not any(self._model.structure):
            return self.at_once(observations)
        count = max(1, len(observations[0]) // self._chunk_steps)
        chunks = zip(*(x.tensor_split(count) for x in observations), strict=True)
        policy, critic = zip(*map(self.at_once, chunks), strict=True)
        features = torch.cat(policy)
        shared = self._model.value_encoder is None
        return features, self._model.without_keys(features) if shared else torch.cat(critic)

    def of_any_number(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """cuDNN tunes afresh for each new shape, so on a GPU the count is padded to one of few."""
        count, chunk = len(observations[0]), self._chunk_steps
        if observations[0].is_cpu:
            return self.in_chunks(observations)
        padded = (
            min(1 << (count - 1).bit_length(), chunk) if count < chunk else count + -count % chunk
        )
        policy, value = self.in_chunks(_padded(observations, padded))
        return policy[:count], value[:count]


def _padded(observations: Sequence[Tensor], count: int) -> list[Tensor]:
    return [torch.cat([x, x.new_zeros(count - len(x), *x.shape[1:])]) for x in observations]


def as_floats(leaf: LeafInput, arranged: Tensor, dtype: torch.dtype) -> Tensor:
    """`leaf(arranged).to(dtype)`, with fewer trips to memory for images."""
    if leaf.pixels and leaf.normaliser is None:
        return arranged.to(dtype).mul_(1 / 255)  # bf16 holds every byte exactly.
    if not (leaf.axes and arranged.is_cpu):
        return leaf(arranged).to(dtype)
    result = torch.empty_like(arranged, dtype=dtype)
    rows = max(1, _CACHED_ELEMENTS * torch.get_num_threads() // leaf.width)
    for part, out in zip(arranged.split(rows), result.split(rows), strict=True):
        out.copy_(leaf(part))
    return result
