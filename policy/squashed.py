"""A Gaussian passed through tanh, so that every action lies within its bounds."""

import math

import numpy as np
import torch
from torch import Tensor, distributions, nn

from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces
from ..system.errors import ConfigError
from .distribution import HALF_LOG_TAU, Distribution

_LARGEST = 1 - 1e-6  # At 1 itself, the inverse of tanh is infinite.
_NODES = 24
_BELOW, _ABOVE = 7.0, 1.0  # How far a log standard deviation may move from the first one.


class Squashed(Distribution):
    """The head gives the means, and then the spreads, so both depend on the state.

    The density is that of Haarnoja et al. 2018 (arXiv 1801.01290, appendix C).
    """

    nodes: Tensor
    weights: Tensor
    outputs_each = 2

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        if any(None in x.low + x.high for x in spaces.action.leaves):
            raise ConfigError(
                f"distribution is squashed, but the action {spaces.action} lacks a bound. "
                "Give it bounds, or use distribution gaussian."
            )
        self._least_log_std = math.log(settings.initial_std) - _BELOW
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        for name, values in ("nodes", nodes), ("weights", weights / weights.sum()):
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def continuous(self, outputs: Tensor) -> distributions.Distribution:
        means, log_stds = self._before_tanh(outputs)
        gaussian = distributions.Normal(means, log_stds.exp(), validate_args=False)
        tanh = distributions.TanhTransform()
        return distributions.TransformedDistribution(gaussian, tanh, validate_args=False)

    def sample(self, outputs: Tensor) -> Tensor:
        return self.played_from_noise(outputs, torch.randn_like(outputs[:, : self.numbers]))

    def played_from_noise(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The actions of `from_noise`, kept off the bounds so that they can be scored."""
        return self.from_noise(outputs, noise).clamp(-_LARGEST, _LARGEST)

    def from_noise(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The actions that standard normal noise [N, numbers] stands for."""
        means, log_stds = self._before_tanh(outputs)
        return torch.addcmul(means, log_stds.exp(), noise).tanh()

    def scored_from_noise(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The same actions and their log-probabilities [N], both with gradients."""
        means, log_stds = self._before_tanh(outputs)
        unsquashed = torch.addcmul(means, log_stds.exp(), noise)
        return unsquashed.tanh(), _log_density(noise, log_stds, unsquashed)

    def greedy(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.numbers].tanh()

    def score_continuous(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The entropy has no closed form, so it comes from Gauss-Hermite quadrature."""
        means, log_stds = self._before_tanh(outputs)
        unsquashed, stds = actions.clamp(-_LARGEST, _LARGEST).atanh(), log_stds.exp()
        points = means[..., None] + stds[..., None] * self.nodes
        entropies = log_stds + (HALF_LOG_TAU + 0.5) + _log_slope(points) @ self.weights
        return _log_density((unsquashed - means) / stds, log_stds, unsquashed), entropies.sum(-1)

    def outputs_for(self, log_std: Tensor) -> Tensor:
        """The output of the head that gives this spread, or the nearest one that is possible."""
        share = (log_std - self._least_log_std) / (_BELOW + _ABOVE)
        return share.logit(1e-2) - math.log(_BELOW / _ABOVE)

    def _before_tanh(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the log standard deviations. An output of 0 gives `initial_std`."""
        share = (outputs[:, -self.numbers :] + math.log(_BELOW / _ABOVE)).sigmoid()
        return outputs[:, : self.numbers], share * (_BELOW + _ABOVE) + self._least_log_std


def _log_density(noise: Tensor, log_stds: Tensor, unsquashed: Tensor) -> Tensor:
    return (-0.5 * noise.square() - HALF_LOG_TAU - log_stds - _log_slope(unsquashed)).sum(-1)


def _log_slope(x: Tensor) -> Tensor:
    """log(1 - tanh(x) ** 2), in a form that stays finite."""
    return 2 * (math.log(2) - x - nn.functional.softplus(-2 * x))
