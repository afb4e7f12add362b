"""The policy in torch, as the learner runs it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .model import Model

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
        pairs = zip(self.model.policy_leaves, self._arranged(observations), strict=True)
        return self.model.encoder([leaf(x) for leaf, x in pairs])

    def _arranged(self, observations: Observations) -> list[Tensor]:
        """Arrange only the leaves that the policy reads. The others may belong to another run."""
        pairs = zip(self.model.policy_leaves, self.model.policy_inputs(observations), strict=True)
        return [leaf.arrange(torch.from_numpy(array)) for leaf, array in pairs]
