"""The unit in which SAC's critics count: the largest discounted return seen."""

import torch
from torch import Tensor, nn

_MOST_SHRINKING = 0.1


class ReturnScale(nn.Module):
    """Rewards are divided by it, as in SimbaV2 (Lee et al. 2025, arXiv 2502.15280)."""

    largest: Tensor
    carried: Tensor
    """The discounted sum at the end of the last batch."""
    log_lag: Tensor
    """The log of the target critics' unit over the present one. It fades as they catch up, so
    that a larger unit does not inflate the values that they have learned."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        for name in "largest", "carried", "log_lag":
            self.register_buffer(name, torch.zeros(()))

    @property
    def unit(self) -> Tensor:
        return self.largest.clamp(min=1e-30)

    def observe(
        self, rewards: Tensor, ends: Tensor, restart: Tensor, least: Tensor | None = None
    ) -> None:
        """Take in rows [B, T], as if each went on from the one before. If `restart` is true, all
        that came before is forgotten. `least` is the size of a reward that is trained on without
        being among them."""
        rewards, ends = rewards.flatten(), ends.flatten()
        before = self.largest * ~restart
        kept = self._gamma * ~torch.cat([ends.new_zeros(1), ends[:-1]])
        sums = running_sums(rewards, kept, self.carried * ~restart).nan_to_num(0)
        self.carried.copy_(sums[-1] * ~ends[-1])
        self.largest.copy_(
            before.maximum(sums.abs().max()).clamp(min=0 if least is None else least)
        )
        lag = (self.log_lag.exp() * before / self.unit).clamp(min=_MOST_SHRINKING).log()
        self.log_lag.copy_(lag * (before > 0))


def running_sums(values: Tensor, kept: Tensor, first: Tensor) -> Tensor:
    """S [N], where S[i] = kept[i] * S[i - 1] + values[i] and S[-1] = first, in log2(N) rounds."""
    span = 1
    while span < len(values):
        values = torch.cat([values[:span], values[span:] + kept[span:] * values[:-span]])
        kept = torch.cat([kept[:span], kept[span:] * kept[:-span]])
        span *= 2
    return values + kept * first
