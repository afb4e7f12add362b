"""int8 inference that goes on comparing itself with float32."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.distributions import kl_divergence

from ...policy.inference import Inference, Observations
from ...policy.model import Model
from .int8 import Int8Inference

CALLS_BETWEEN_CHECKS = 200
# Over the first 88k steps of Pong, the error is about 0.04 and the KL stays under 0.001.
_MOST_FEATURE_ERROR, _MOST_KL = 0.15, 0.01
# Each check counts for at most three times the limits, so it takes three bad ones to give up.
_WEIGHT_OF_A_CHECK, _WORST_CHECK = 0.15, 3.0


class CheckedInt8Inference(Int8Inference):
    """Rounding grows coarser as a network trains, and play reaches states that the first check
    never saw. Once the running mean of the error is beyond its limit, float32 takes over for good.
    """

    def __init__(self, model: Model, tell: Callable[[str], None]) -> None:
        super().__init__(model)
        self._plain, self._tell = Inference(model), tell
        self._calls, self._share_of_limit = 0, 0.0
        self.given_up = False

    def refresh(self, sample: Observations) -> None:
        if not self.given_up:
            super().refresh(sample)

    def __call__(self, observations: Observations, state: Tensor) -> tuple[np.ndarray, Tensor]:
        self._calls += 1
        if not self.given_up and self._calls % CALLS_BETWEEN_CHECKS == 0:
            self._check(observations, state)
        if self.given_up:
            return self._plain(observations, state)
        return super().__call__(observations, state)

    def errors(self, observations: Observations, state: Tensor) -> tuple[float, float]:
        """The features' relative error, and the mean KL divergence from the float32 policy."""
        model = self.model
        exact, rounded = self._plain.features(observations), self.features(observations)
        legal = torch.ones(len(exact), sum(model.spaces.choice_counts))
        policies = (
            model.distribution.as_torch(model.policy_head(model.remember(x, state)[0]), legal)
            for x in (exact, rounded)
        )
        kl = sum(float(kl_divergence(p, q).mean()) for p, q in zip(*policies, strict=True))
        return float((rounded - exact).norm() / (exact.norm() + 1e-3)), kl

    def _check(self, observations: Observations, state: Tensor) -> None:
        error, kl = self.errors(observations, state)
        share = np.fmin(np.max([error / _MOST_FEATURE_ERROR, kl / _MOST_KL]), _WORST_CHECK)
        self._share_of_limit += _WEIGHT_OF_A_CHECK * (share - self._share_of_limit)
        if self._share_of_limit > 1:
            self.given_up = True
            self._tell(  # It holds no figures, so that all the actors' notices count as one.
                "Actors infer in float32 from now on: on the states being played, int8 kept "
                f"differing from it by over {_MOST_FEATURE_ERROR:.0%} in the features or a KL of "
                f"{_MOST_KL} in the policy."
            )
