"""An entropy weight that grows only while the choices' entropy is under a falling floor.

A fixed bonus would keep the policy uniform until a first reward, and uniform play seldom finds one.
Without any, the policy may settle on the values' noise before it has found one.
"""

import torch
from torch import Tensor, nn

from ....config.resolved import Settings
from ...budget import Budget
from ...optim.schedule import ENTROPY_ENDS

# The weight stays small, so that it holds out against noise but not against a clear advantage.
_GAIN, _MOST_WEIGHT = 0.02, 0.05


class EntropyFloor(nn.Module):
    weight: Tensor
    first_entropy: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._share = settings.entropy_floor
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("first_entropy", torch.zeros(()))

    def follow(self, entropy: Tensor, budget: Budget) -> None:
        """Call after each update."""
        entropy = entropy.nan_to_num(0, 0, 0)
        self.first_entropy.copy_(torch.where(self.first_entropy > 0, self.first_entropy, entropy))
        left = max(0.0, 1 - budget.explored / ENTROPY_ENDS)
        shortfall = self._share * left - entropy / (self.first_entropy + 1e-8)
        self.weight.add_(shortfall, alpha=_GAIN).clamp_(0, _MOST_WEIGHT)
