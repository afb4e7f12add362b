"""The action distribution: independent categorical choices, and continuous numbers.

The network's `outputs` are every choice's logits, then what describes the numbers.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributions, nn

from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces

ILLEGAL = -1e9
"""The logit of a masked option. It is finite, so that an empty mask gives no NaN."""
HALF_LOG_TAU = 0.5 * math.log(math.tau)
_SMALL_CHOICE = 16  # Choices with up to this many options share a band.


def option_table(counts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For each choice, the columns of its logits padded to one width, and which are padding."""
    sizes = np.array(counts, np.int64).reshape(-1, 1)
    options = np.arange(max(counts, default=1))
    return np.cumsum(sizes, 0) - sizes + np.minimum(options, sizes - 1), options >= sizes


class Band(NamedTuple):
    """Choices with similar numbers of options. Padding all to the largest could cost far more."""

    choices: np.ndarray
    columns: np.ndarray
    padding: np.ndarray
    """These two are [choices, most options], as in `option_table`."""


def bands(counts: Sequence[int]) -> list[Band]:
    sizes, found = np.array(counts, np.int64), []
    orders = np.log2(sizes.clip(min=_SMALL_CHOICE) - 1).astype(int)
    for order in np.unique(orders):
        (choices,) = np.nonzero(orders == order)
        columns, padding = option_table(sizes[choices].tolist())
        firsts = (sizes.cumsum() - sizes)[choices, None]
        found.append(Band(choices, columns - columns[:, :1] + firsts, padding))
    return found


class Distribution(nn.Module):
    """The base of a distribution for continuous actions. A subclass writes `continuous`.

    Discrete choices are always categorical. The methods take `outputs` [N, outputs_each * numbers],
    from the policy's head. Actions are [N, numbers], in units where -1 and 1 are the bounds. A
    subclass with parameters of its own has a constructor that takes `spaces` and `settings`, and
    passes both on.
    """

    order: Tensor
    """The choices, band after band."""
    outputs_each = 1
    """How many outputs of the policy's head describe each number."""

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__()
        self.counts, self.masked = spaces.choice_counts, spaces.masked
        self.logits = sum(self.counts)
        self.numbers = spaces.continuous_size
        """How many continuous numbers an action has."""
        self.bands = bands(self.counts)
        order = np.concatenate([np.zeros(0, np.int64), *(band.choices for band in self.bands)])
        self.register_buffer("order", torch.from_numpy(order), persistent=False)
        for index, band in enumerate(self.bands):
            for name, table in ("columns", band.columns), ("padding", band.padding):
                self.register_buffer(f"{name}_{index}", torch.from_numpy(table), persistent=False)

    def continuous(self, outputs: Tensor) -> distributions.Distribution:
        """The torch distribution for `outputs`, with the batch shape [N, numbers].

        It needs `sample`, `log_prob`, `entropy` and `mean`.
        """
        raise NotImplementedError

    def sample(self, outputs: Tensor) -> Tensor:
        return self.continuous(outputs).sample()

    def greedy(self, outputs: Tensor) -> Tensor:
        """The actions [N, numbers] for `outputs` in greedy play and exports. This is the mean."""
        return self.continuous(outputs).mean

    def score_continuous(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [N] of the actions, and entropies [N]."""
        numbers = self.continuous(outputs)
        return numbers.log_prob(actions).sum(-1), numbers.entropy().sum(-1)

    def by_band(self, outputs: Tensor, masks: Tensor | None) -> Iterator[Tensor]:
        """For each band, logits [N, choices, most options]. Impossible ones are at ILLEGAL."""
        logits = outputs[:, : self.logits] if self.numbers else outputs
        if self.masked and masks is not None:
            logits = logits.masked_fill(masks == 0, ILLEGAL)
        if len(set(self.counts)) == 1:
            yield logits.reshape(-1, len(self.counts), self.counts[0])
            return
        for index in range(len(self.bands)):
            columns, padding = (getattr(self, f"{x}_{index}") for x in ("columns", "padding"))
            yield logits[:, columns].masked_fill(padding, 2 * ILLEGAL)

    def options(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """The logits of all bands as one table [N, choices, most options]."""
        if len(parts := list(self.by_band(outputs, masks))) == 1:
            return parts[0]
        most = max(self.counts)
        padded = [nn.functional.pad(x, (0, most - x.shape[2]), value=2 * ILLEGAL) for x in parts]
        return torch.cat(padded, 1)[:, self.order.argsort()]

    def most_likely(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """The best legal option [N, choices] of each choice."""
        best = torch.cat([x.argmax(-1) for x in self.by_band(outputs, masks)], 1)
        return best if len(self.bands) == 1 else best[:, self.order.argsort()]

    def as_torch(self, outputs: Tensor, masks: Tensor) -> list[distributions.Distribution]:
        """One for the choices and one for the numbers, as far as the action has them."""
        parts: list[distributions.Distribution] = []
        if self.counts:
            logits = self.options(outputs, masks).squeeze(1)
            choices = distributions.Categorical(logits=logits, validate_args=False)
            parts.append(distributions.Independent(choices, 1) if logits.ndim == 3 else choices)
        if self.numbers:
            numbers = self.continuous(outputs[:, self.logits :])
            parts.append(distributions.Independent(numbers, 1))
        return parts

    def score(
        self, outputs: Tensor, masks: Tensor, discrete: Tensor, continuous: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities [N] of the actions, and entropies [N]."""
        parts = []
        if self.counts:
            taken = discrete.long().unsqueeze(-1)
            sizes = [len(band.choices) for band in self.bands]
            each = taken[:, self.order].split(sizes, 1) if len(sizes) > 1 else [taken]
            for logits, chosen in zip(self.by_band(outputs, masks), each, strict=True):
                log_p = logits.log_softmax(-1)
                entropies = -(log_p.exp() * log_p).sum((1, 2))
                parts.append((log_p.gather(-1, chosen).sum((1, 2)), entropies))
        if self.numbers:
            parts.append(self.score_continuous(outputs[:, self.logits :], continuous))
        return functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)


class Gaussian(Distribution):
    """The head gives the means. The spreads are parameters, and the same in every state."""

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        self.log_std = nn.Parameter(torch.full((self.numbers,), math.log(settings.initial_std)))

    def continuous(self, outputs: Tensor) -> distributions.Distribution:
        return distributions.Normal(outputs, self.log_std.exp(), validate_args=False)

    def greedy(self, outputs: Tensor) -> Tensor:
        return outputs

    def from_noise(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The actions that standard normal noise [N, numbers] stands for."""
        return outputs + self.log_std.exp() * noise

    def score_continuous(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        z = (actions - outputs) * (-self.log_std).exp()
        spread = self.log_std.sum() + self.numbers * HALF_LOG_TAU
        entropy = (spread + self.numbers / 2).expand(len(z))
        return -0.5 * z.square().sum(-1) - spread, entropy
