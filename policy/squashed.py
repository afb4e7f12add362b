"""A Gaussian passed through tanh, so that every action lies within its bounds."""

import math

import numpy as np
import torch
from torch import Tensor, distributions, nn

from ..config.resolved import Settings
from ..protocol.spaces.space import Spaces
from ..system.errors import ConfigError
from .distribution import Gaussian

_LARGEST = 1 - 1e-6  # At 1 itself, the inverse of tanh is infinite.
_NODES = 24


class Squashed(Gaussian):
    """Its density is that of Haarnoja et al. 2018 (arXiv 1801.01290, appendix C)."""

    nodes: Tensor
    weights: Tensor

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        if any(None in x.low + x.high for x in spaces.action.leaves):
            raise ConfigError(
                f"distribution is squashed, but the action {spaces.action} lacks a bound. "
                "Give it bounds, or use distribution gaussian."
            )
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        for name, values in ("nodes", nodes), ("weights", weights / weights.sum()):
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def continuous(self, outputs: Tensor) -> distributions.Distribution:
        tanh = distributions.TanhTransform()
        gaussian = super().continuous(outputs)
        return distributions.TransformedDistribution(gaussian, tanh, validate_args=False)

    def sample(self, outputs: Tensor) -> Tensor:
        unsquashed = outputs + self.log_std.exp() * torch.randn_like(outputs)
        return unsquashed.tanh().clamp(-_LARGEST, _LARGEST)

    def greedy(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def score_continuous(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The entropy has no closed form, so it comes from Gauss-Hermite quadrature."""
        unsquashed = actions.clamp(-_LARGEST, _LARGEST).atanh()
        log_probs, entropies = super().score_continuous(outputs, unsquashed)
        points = outputs[..., None] + self.log_std.exp()[:, None] * self.nodes
        entropies = entropies + (_log_slope(points) @ self.weights).sum(-1)
        return log_probs - _log_slope(unsquashed).sum(-1), entropies


def _log_slope(x: Tensor) -> Tensor:
    """log(1 - tanh(x) ** 2), in a form that stays finite."""
    return 2 * (math.log(2) - x - nn.functional.softplus(-2 * x))
