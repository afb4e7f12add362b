"""An MLP in NumPy."""

import numpy as np
import torch
from torch import Tensor, nn

from ...policy.model import Model
from ...policy.networks.encoders import BuiltInEncoder
from ...policy.normalisers import VECTOR_CLIP
from .plain import Inference, Observations


class NumpyInference(Inference):
    """For an MLP on one Box, where torch's cost per call outweighs the arithmetic."""

    name, tolerance = "NumPy inference", 1e-3

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._statistics, self._place = None, model.spaces.policy_leaves[0]
        self._agents = model.leaves[-1].choice.numpy() if model.spaces.identity else None
        if (
            normaliser := model.policy_leaves[0].normaliser
        ) is not None:  # These views follow the model.
            self._statistics = [
                x.numpy() for x in (normaliser.origin, normaliser.mean, normaliser.scale)
            ]
        self.refresh(())

    def refresh(self, sample: Observations) -> None:
        encoder = self.model.encoder
        assert isinstance(encoder, BuiltInEncoder) and encoder.mlp is not None
        self._tanh = isinstance(encoder.mlp[1], nn.Tanh)
        *self._hidden, self._head = (
            (layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy())
            for layer in (*encoder.mlp, self.model.policy_head)
            if isinstance(layer, nn.Linear)
        )

    def __call__(self, observations: Observations, state: Tensor) -> tuple[np.ndarray, Tensor]:
        return self._features(observations) @ self._head[0] + self._head[1], state

    def features(self, observations: Observations) -> Tensor:
        return torch.from_numpy(self._features(observations))

    def _features(self, observations: Observations) -> np.ndarray:
        x = observations[self._place].reshape(len(observations[0]), -1)
        if self._statistics:
            origin, mean, scale = self._statistics
            x = (x.astype(origin.dtype, copy=False) - origin).astype(np.float32, copy=False)
            x = np.minimum(np.maximum((x - mean) * scale, -VECTOR_CLIP), VECTOR_CLIP)
        x = x.astype(np.float32, copy=False)
        if self._agents is not None:
            x = np.concatenate([x, observations[-1][:, None] == self._agents], 1)
        for weight, bias in self._hidden:
            x = x @ weight
            np.add(x, bias, out=x)
            x = np.tanh(x, out=x) if self._tanh else np.maximum(x, 0, out=x)
        return x
