"""The action distribution: independent categorical choices, and continuous numbers.

The network's `outputs` are every choice's logits, then what describes the numbers.
"""

import math

import numpy as np
import torch
from torch import Tensor, distributions, nn

from ..config.resolved import Settings
from ..protocol.spaces.actions import ActionDecoder
from ..protocol.spaces.space import Spaces

ILLEGAL = -1e9
"""The logit of a masked option. It is finite, so that an empty mask gives no NaN."""
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def option_table(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each choice, the columns of its logits padded to one width, and which are padding."""
    sizes = np.array(counts, np.int64).reshape(-1, 1)
    options = np.arange(max(counts, default=1))
    return np.cumsum(sizes, 0) - sizes + np.minimum(options, sizes - 1), options >= sizes


class Distribution(nn.Module):
    """The base of a distribution for continuous actions. A subclass writes `continuous`.

    Discrete choices are always categorical. The methods take `outputs` [N, outputs_each * numbers],
    from the policy's head. Actions are [N, numbers], in units where -1 and 1 are the bounds. A
    subclass with parameters of its own has a constructor that takes `spaces` and `settings`, and
    passes both on.
    """

    columns: Tensor
    padding: Tensor
    outputs_each = 1
    """How many outputs of the policy's head describe each number."""

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__()
        self.counts, self.masked = spaces.choice_counts, spaces.masked
        self.logits = sum(self.counts)
        self.numbers = spaces.continuous_size
        """How many continuous numbers an action has."""
        columns, padding = option_table(self.counts)
        self.register_buffer("columns", torch.from_numpy(columns), persistent=False)
        self.register_buffer("padding", torch.from_numpy(padding), persistent=False)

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
            numbers = self.continuous(outputs[:, self.logits :])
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
            parts.append(self.score_continuous(outputs[:, self.logits :], continuous))
        if len(parts) == 1:
            return parts[0]
        return parts[0][0] + parts[1][0], parts[0][1] + parts[1][1]


class Gaussian(Distribution):
    """The head gives the means. The spreads are parameters, and the same in every state."""

    bounds: Tensor

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        self.log_std = nn.Parameter(torch.full((self.numbers,), math.log(settings.initial_std)))
        bounds = torch.from_numpy(ActionDecoder(spaces.action).flat_bounds()).float()
        self.register_buffer("bounds", bounds, persistent=False)

    def overshoot(self, means: Tensor) -> Tensor:
        """[N, numbers]: how far each mean lies beyond the bounds that actions are clipped to."""
        return means - means.clamp(*self.bounds)

    def continuous(self, outputs: Tensor) -> distributions.Distribution:
        return distributions.Normal(outputs, self.log_std.exp(), validate_args=False)

    def greedy(self, outputs: Tensor) -> Tensor:
        return outputs

    def score_continuous(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        z = (actions - outputs) * (-self.log_std).exp()
        spread = self.log_std.sum() + self.numbers * HALF_LOG_TAU
        entropy = (spread + self.numbers / 2).expand(len(z))
        return -0.5 * z.square().sum(-1) - spread, entropy
