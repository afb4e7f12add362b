"""The action distribution: independent categorical choices and Gaussian numbers.

The network's `outputs` are every choice's logits, then every number's mean.
"""

import math

import numpy as np
import torch
from torch import Tensor, distributions, nn

from ..protocol.spaces.space import Spaces

ILLEGAL = -1e9
"""The logit of a masked option. It is finite, so that an empty mask gives no NaN."""
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def _option_table(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each choice, the columns of its logits padded to one width, and which are padding."""
    sizes = np.array(counts, np.int64).reshape(-1, 1)
    options = np.arange(max(counts, default=1))
    return np.cumsum(sizes, 0) - sizes + np.minimum(options, sizes - 1), options >= sizes


class Distribution(nn.Module):
    columns: Tensor
    padding: Tensor

    def __init__(self, spaces: Spaces, initial_std: float) -> None:
        super().__init__()
        self.counts, self.masked = spaces.choice_counts, spaces.masked
        self.logits, self.numbers = sum(self.counts), spaces.continuous_size
        self.log_std = nn.Parameter(torch.full((self.numbers,), math.log(initial_std)))
        columns, padding = _option_table(self.counts)
        self.register_buffer("columns", torch.from_numpy(columns), persistent=False)
        self.register_buffer("padding", torch.from_numpy(padding), persistent=False)

    def options(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Logits [N, choices, most options], with those that cannot be chosen at ILLEGAL."""
        logits = outputs[:, : self.logits] if self.numbers else outputs
        if self.masked and masks is not None:
            logits = logits.masked_fill(masks == 0, ILLEGAL)
        if len(set(self.counts)) == 1:
            return logits.reshape(-1, len(self.counts), self.counts[0])
        return logits[:, self.columns].masked_fill(self.padding, 2 * ILLEGAL)

    def as_torch(self, outputs: Tensor, masks: Tensor) -> list[distributions.Distribution]:
        """One for the choices and one for the numbers, as far as the action has them."""
        parts: list[distributions.Distribution] = []
        if self.counts:
            logits = self.options(outputs, masks).squeeze(1)
            choices = distributions.Categorical(logits=logits, validate_args=False)
            parts.append(distributions.Independent(choices, 1) if logits.ndim == 3 else choices)
        if self.numbers:
            means, std = outputs[:, self.logits :], self.log_std.exp()
            numbers = distributions.Normal(means, std, validate_args=False)
            parts.append(distributions.Independent(numbers, 1))
        return parts

    def score(
        self, outputs: Tensor, masks: Tensor, discrete: Tensor, continuous: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities [N] of the actions, and entropies [N]."""
        parts = []
        if self.counts:
            log_p = self.options(outputs, masks).log_softmax(-1)
            chosen = log_p.gather(-1, discrete.long().unsqueeze(-1)).sum((1, 2))
            parts.append((chosen, -(log_p.exp() * log_p).sum((1, 2))))
        if self.numbers:
            z = (continuous - outputs[:, self.logits :]) * (-self.log_std).exp()
            spread = self.log_std.sum() + self.numbers * HALF_LOG_TAU
            entropy = (spread + self.numbers / 2).expand(len(z))
            parts.append((-0.5 * z.square().sum(-1) - spread, entropy))
        if len(parts) == 1:
            return parts[0]
        return parts[0][0] + parts[1][0], parts[0][1] + parts[1][1]


class Sampler:
    """Draws from a `Distribution` in NumPy, which costs far less per call than torch."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._logits = distribution.logits
        self._columns, padding = _option_table(distribution.counts)
        self._penalty = np.where(padding, -np.inf, 0.0)

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """What `choose` adds to outputs [*shape, outputs] to make a sample."""
        std = self._distribution.log_std.detach().exp().numpy()
        gumbel = rng.gumbel(size=(*shape, self._logits))
        return np.concatenate([gumbel, rng.standard_normal((*shape, len(std))) * std], -1)

    def choose(
        self, outputs: np.ndarray, masks: np.ndarray | None, noise: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Discrete and continuous actions for outputs [N, outputs]. Noise 0 gives the mode."""
        noisy = outputs + noise
        logits = noisy[:, : self._logits]
        if masks is not None:
            logits = np.where(masks, logits, logits + ILLEGAL)
        if len(self._columns) == 1:
            discrete = logits.argmax(-1, keepdims=True)
        else:
            discrete = (logits[:, self._columns] + self._penalty).argmax(-1)
        return discrete, noisy[:, self._logits :].astype(np.float32)
