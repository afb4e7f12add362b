"""Two action-value networks that run as one, and the histograms that they predict."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

BINS = 51
REACH = 1.5
"""The bins cover this many times the largest discounted return seen, on both sides of 0."""
_WIDTH = 2 * REACH / BINS
_BLUR = 0.75 * _WIDTH


class TwinCritics(nn.Module):
    """Two MLPs, each layer of which is one batched product. They give `heads` histograms each."""

    centres: Tensor
    edges: Tensor
    ones: Tensor

    def __init__(self, inputs: int, hidden: Sequence[int], heads: int, *, norm: bool) -> None:
        super().__init__()
        self._norm = norm
        shapes = list(itertools.pairwise([inputs, *hidden, heads * BINS]))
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
        """Logits [2, N, heads, BINS]. If `frozen`, gradients reach only the inputs."""
        x = inputs.expand(2, -1, -1)
        for depth, (weight, bias) in enumerate(self.layers()):
            if depth:
                gains = self.ones[: x.shape[-1]]
                x = nn.functional.silu(torch.layer_norm(x, gains.shape, gains) if self._norm else x)
            if frozen:
                weight, bias = weight.detach(), bias.detach()
            x = torch.baddbmm(bias, x, weight)
        return x.unflatten(-1, (-1, BINS))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each one's weights [2, inputs, outputs] and biases [2, 1, outputs]."""
        tensors = list(self.parameters())
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    @torch.no_grad()
    def renormalise(self) -> None:
        """Scale each layer that LayerNorm follows, so that its units have a mean squared norm of 1.

        That changes no output. Weights that were left to grow would learn ever more slowly.
        """
        for weight, bias in self.layers()[:-1] if self._norm else ():
            squares = weight.square().sum(1, keepdim=True) + bias.square()
            factor = squares.mean(2, keepdim=True).rsqrt()
            weight.mul_(factor)
            bias.mul_(factor)

    def means(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self.centres

    def histograms(self, targets: Tensor) -> Tensor:
        """[N, BINS]: a narrow Gaussian around each target, which keeps its mean (HL-Gauss;
        Farebrother et al. 2024, arXiv 2403.03950). A target beyond the bins is moved inside."""
        inside = targets.clamp(4 * _BLUR - REACH, REACH - 4 * _BLUR)
        below = ((self.edges - inside[:, None]) * (math.sqrt(0.5) / _BLUR)).clamp_(-4, 4).erf_()
        return below.diff().mul_(0.5)
