"""Running the policy on an actor: the plain way, or a faster one that agrees with it."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..policy._encoders import BuiltInEncoder
from ..policy._model import Model
from ..protocol._config import Config
from ._int8 import Int8Tower, can_quantise

Observations = Sequence[np.ndarray]


class Inference:
    """The plain path. Call it under `torch.inference_mode`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def refresh(self, sample: Observations) -> None:
        """The model's weights have changed."""

    def __call__(self, observations: Observations, state: Tensor) -> tuple[np.ndarray, Tensor]:
        features, state = self.model.remember(self.features(observations), state)
        return self.model.policy_head(features).numpy(), state

    def features(self, observations: Observations) -> Tensor:
        return self.model.encoder(self.model.floats(self._arranged(observations)))

    def _arranged(self, observations: Observations) -> list[Tensor]:
        return self.model.arrange([torch.from_numpy(array) for array in observations])


class Int8Inference(Inference):
    """For one image of bytes. The learner's importance weights correct its rounding."""

    name, tolerance = "int8 inference", 0.1

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.encoder, BuiltInEncoder)
        self._tower = Int8Tower(model.leaves[0], model.encoder.cnns[0])

    def refresh(self, sample: Observations) -> None:
        self._tower.refresh(self._arranged(sample)[0])

    def features(self, observations: Observations) -> Tensor:
        return self._tower(self._arranged(observations)[0])


class NumpyInference(Inference):
    """For an MLP on one Box, where torch's cost per call outweighs the arithmetic."""

    name, tolerance = "NumPy inference", 1e-3

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.encoder, BuiltInEncoder) and model.encoder.mlp is not None
        # These arrays are views, so they follow the weights.
        *self._hidden, self._head = (
            (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in (*model.encoder.mlp, model.policy_head)
            if isinstance(layer, nn.Linear)
        )
        self._statistics = None
        if (normaliser := model.leaves[0].normaliser) is not None:
            self._statistics = normaliser.mean.numpy(), normaliser.scale.numpy(), normaliser.clip

    def __call__(self, observations: Observations, state: Tensor) -> tuple[np.ndarray, Tensor]:
        return self._features(observations) @ self._head[0] + self._head[1], state

    def features(self, observations: Observations) -> Tensor:
        return torch.from_numpy(self._features(observations))

    def _features(self, observations: Observations) -> np.ndarray:
        x = observations[0].reshape(len(observations[0]), -1)
        if self._statistics:
            mean, scale, clip = self._statistics
            x = np.minimum(np.maximum((x - mean) * scale, -clip), clip)
        for weight, bias in self._hidden:
            x = np.maximum(x @ weight + bias, 0)
        return x


def fastest_inference(
    model: Model, config: Config, sample: Observations, tell: Callable[[str], None]
) -> Inference:
    """Try the fast path that fits the model against the plain one, on real observations."""
    plain, leaf = Inference(model), model.leaves[0]
    alone = model.built_in and len(model.leaves) == 1 and leaf.leaf.kind == "box"
    if alone and not leaf.axes and not leaf.pixels and model.memory is None:
        kind = NumpyInference
    elif config.precision != "auto" or config.deterministic:
        return plain
    elif alone and leaf.axes and leaf.pixels and can_quantise(model.encoder.cnns[0]):  # pyright: ignore
        kind = Int8Inference
    else:
        if any(leaf.pixels for leaf in model.leaves):
            tell("Actors infer in float32: int8 covers small-cnn and nature-cnn on one image.")
        return plain
    try:
        fast = kind(model)
        fast.refresh(sample)
        expected = plain.features(sample)
        error = float((fast.features(sample) - expected).norm() / (expected.norm() + 1e-3))
    except (RuntimeError, AttributeError, TypeError) as problem:
        tell(f"Actors infer in float32: {kind.name} is not available here ({problem}).")
        return plain
    if not error <= kind.tolerance:
        tell(f"Actors infer in float32: {kind.name} differs from it by {error:.0%}.")
        return plain
    if kind is Int8Inference and _seconds(fast, sample) > _seconds(plain, sample):
        tell("Actors infer in float32, which is faster than int8 on this CPU.")
        return plain
    return fast


def _seconds(inference: Inference, sample: Observations) -> float:
    times = []
    for _ in range(4):
        start = time.thread_time()
        inference.features(sample)
        times.append(time.thread_time() - start)
    return min(times)
