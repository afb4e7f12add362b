"""An MLP and an LSTM in NumPy."""

import numpy as np
import torch
from torch import Tensor, nn

from .inference import Inference, Observations
from .model import Model
from .networks.encoders import BuiltInEncoder
from .networks.recurrent import Lstm
from .normalisers import MOST_EXCESS

_ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)), out=x),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
}


def suits_numpy(model: Model) -> bool:
    leaf = model.policy_leaves[0]
    return model.reads_one_box and not leaf.axes and not leaf.pixels


class _Lstm:
    """`Lstm.step` with one tanh for all gates, since sigmoid(x) = (1 + tanh(x / 2)) / 2."""

    def __init__(self, memory: Lstm) -> None:
        of_input, of_hidden, *biases = (x.detach().numpy() for x in memory.lstm.parameters())
        # torch's gates are admit, keep, candidate and show. Here the three sigmoids come first.
        order, halves = [0, 1, 3, 2], np.array([0.5, 0.5, 0.5, 1], "f4")[:, None, None]
        weights = np.hstack([of_input, of_hidden]).reshape(4, memory.outputs, -1)
        self._weights = np.ascontiguousarray(weights[order].transpose(0, 2, 1) * halves)
        self._biases = np.add(*biases).reshape(4, 1, -1)[order] * halves
        self._size = memory.outputs

    def step(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = self._size
        hidden, cell, last = state[:, :size], state[:, size : 2 * size], state[:, 2 * size :]
        gates = np.concatenate([x, last, hidden], 1) @ self._weights
        gates += self._biases
        sigmoids = np.tanh(gates, out=gates)[:3]
        sigmoids *= 0.5
        sigmoids += 0.5
        admit, keep, show, candidate = gates
        cell = keep * cell + admit * candidate
        hidden = show * np.tanh(cell)
        return hidden, np.concatenate([hidden, cell, last], 1)


class NumpyInference(Inference):
    """For an MLP on one Box, where torch's cost per call outweighs the arithmetic.

    Any memory but the built-in LSTM takes its step in torch.
    """

    name, tolerance = "NumPy inference", 1e-3

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._statistics, self._place = None, model.spaces.policy_leaves[0]
        self._size = model.policy_leaves[0].leaf.size
        self._agents = model.leaves[-1].choice.numpy() if model.spaces.identity else None
        self.refresh(())

    def refresh(self, sample: Observations) -> None:
        if (normaliser := self.model.policy_leaves[0].normaliser) is not None:
            names = "origin", "mean", "scale", "knee", "tail", "far"
            self._statistics = [getattr(normaliser, name).numpy() for name in names]
        encoder = self.model.encoder
        assert isinstance(encoder, BuiltInEncoder) and encoder.mlp is not None
        *self._hidden, self._head = (
            (layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy())
            for layer in (*encoder.mlp, self.model.policy_head)
            if isinstance(layer, nn.Linear)
        )
        memory = self.model.memory
        self._lstm = _Lstm(memory) if type(memory) is Lstm else None

    def __call__(self, observations: Observations, state: Tensor) -> tuple[np.ndarray, Tensor]:
        x = self._features(observations)
        if self._lstm:
            hidden, after = self._lstm.step(x, state.numpy())
            x, state = np.concatenate([x, hidden], 1), torch.from_numpy(after)
        elif self.model.state_size:
            features, state = self.model.remember(torch.from_numpy(x), state)
            x = features.numpy()
        return x.dot(self._head[0]) + self._head[1], state

    def features(self, observations: Observations) -> Tensor:
        return torch.from_numpy(self._features(observations))

    def _features(self, observations: Observations) -> np.ndarray:
        x = observations[self._place]
        x = x.reshape(len(x), self._size)
        if self._statistics:
            origin, mean, scale, knee, tail, far = self._statistics
            x = (x.astype(origin.dtype, copy=False) - origin).astype(np.float32, copy=False)
            x = (x - mean) * scale
            if np.count_nonzero(np.abs(x) > knee):
                inside = np.minimum(np.maximum(x, -knee), knee)
                excess = np.minimum(np.maximum(x - inside, -MOST_EXCESS), MOST_EXCESS)
                x = inside + tail * excess / (far + np.abs(excess))
        x = x.astype(np.float32, copy=False)
        if self._agents is not None:
            x = np.concatenate([x, observations[-1][:, None] == self._agents], 1)
        for weight, bias in self._hidden:
            x = x.dot(weight)
            np.add(x, bias, out=x)
            x = _ACTIVATIONS[self.model.settings.activation](x)
        return x
