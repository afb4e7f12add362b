"""Two action-value networks that run as one, and the histograms that they predict."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .sac_needs import BINS

REACH = 1.5
"""The bins cover this many times the largest discounted return seen, on both sides of 0."""
_WIDTH = 2 * REACH / BINS
_BLUR = 0.75 * _WIDTH


class TwinCritics(nn.Module):
    """Two MLPs, each layer of which is one batched product.

    Each gives the logits of one histogram. Among discrete `options`, it also gives each one's
    advantage over the histogram's mean (a dueling network; Wang et al. 2016, arXiv 1511.06581).
    """

    centres: Tensor
    edges: Tensor
    ones: Tensor

    def __init__(self, inputs: int, hidden: Sequence[int], options: int, *, norm: bool) -> None:
        super().__init__()
        self._norm, self._options = norm, options
        shapes = list(itertools.pairwise([inputs, *hidden, BINS + options]))
        for depth, (a, b) in enumerate(shapes):
            # The last layer starts at 0, so every first value is 0.
            bound = 0.0 if depth == len(hidden) else 1 / math.sqrt(a)
            for name, rows in ("weight", a), ("bias", 1):
                drawn = torch.empty(2, rows, b).uniform_(-1, 1) * bound
                self.register_parameter(f"{name}_{depth}", nn.Parameter(drawn))
        # LayerNorm is faster on a CPU with gains than without them.
        self.register_buffer("ones", torch.ones(max(hidden)), persistent=False)
        edges = torch.linspace(-REACH, REACH, BINS + 1)
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("centres", (edges[1:] + edges[:-1]) / 2, persistent=False)

    def forward(self, inputs: Tensor, *, frozen: bool = False) -> Tensor:
        """Outputs [2, N, BINS + options]. If `frozen`, gradients reach only the inputs."""
        x = inputs.expand(2, -1, -1)
        for depth, (weight, bias) in enumerate(self.layers()):
            if depth:
                gains = self.ones[: x.shape[-1]]
                x = nn.functional.silu(torch.layer_norm(x, gains.shape, gains) if self._norm else x)
            if frozen:
                weight, bias = weight.detach(), bias.detach()
            x = torch.baddbmm(bias, x, weight)
        return x

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each one's weights [2, inputs, outputs] and biases [2, 1, outputs]."""
        tensors: list[Any] = list(self._parameters.values())  # `parameters` is ten times slower.
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    @torch.no_grad()
    def renormalise(self) -> None:
        """Scale each layer that LayerNorm follows, so that its units have a mean squared norm of 1.

        That changes no output. Weights that were left to grow would learn ever more slowly.
        """
        for weight, bias in self.layers()[:-1] if self._norm else ():
            norms = (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) for x in (weight, bias))
            size = torch.hypot(*norms).div_(math.sqrt(bias.shape[2]))
            weight.div_(size)
            bias.div_(size)

    def values(self, outputs: Tensor) -> Tensor:
        """[2, N, options], or [2, N, 1] if there are none."""
        means = self._means(outputs)[..., None]
        return means + _advantages(outputs) if self._options else means

    def losses(self, outputs: Tensor, choices: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each critic's loss and its error, both [2, N], for choices [N, 1] and targets [N].

        The histogram learns what the advantage leaves of the target, by cross-entropy. The
        advantage learns what the histogram's mean leaves, by the squared error in bins.
        """
        log_chances, errors = outputs[..., :BINS].log_softmax(-1), -self._means(outputs.detach())
        if not self._options:
            return -(log_chances * self.histograms(targets)).sum(-1), errors + targets
        rest = targets - _advantages(outputs).gather(2, choices.long().expand(2, -1, 1))[..., 0]
        errors = errors + rest
        cross_entropies = -(log_chances * self.histograms(rest.detach())).sum(-1)
        return cross_entropies + 0.5 * (errors / _WIDTH).square(), errors.detach()

    def _means(self, outputs: Tensor) -> Tensor:
        return outputs[..., :BINS].softmax(-1) @ self.centres

    def histograms(self, targets: Tensor) -> Tensor:
        """[..., BINS]: a narrow Gaussian around each target, which keeps its mean (HL-Gauss;
        Farebrother et al. 2024, arXiv 2403.03950). A target beyond the bins is moved inside."""
        inside = targets.clamp(4 * _BLUR - REACH, REACH - 4 * _BLUR)
        below = ((self.edges - inside[..., None]) * (math.sqrt(0.5) / _BLUR)).clamp_(-4, 4).erf_()
        return below.diff().mul_(0.5)


def _advantages(outputs: Tensor) -> Tensor:
    in_bins = outputs[..., BINS:]
    return (in_bins - in_bins.mean(-1, keepdim=True)) * _WIDTH
