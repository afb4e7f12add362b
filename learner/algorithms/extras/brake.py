"""A share of the learning rate that falls while updates move the policy too far.

PPO's clip only takes away the gain from going further. It does not bound a step, and Muon's steps
keep their size however sharp the policy has become.
"""

import torch
from torch import Tensor, nn

_HARDEST, _RECOVERY, _LEAST_SHARE = 0.25, 1.05, 0.01  # The first two are factors for one batch.


class Brake(nn.Module):
    share: Tensor

    def __init__(self, max_kl: float) -> None:
        super().__init__()
        self._max_kl = max_kl
        self.register_buffer("share", torch.ones(()))

    def follow(self, kl: Tensor) -> None:
        """Call after each update. The KL grows with the square of the step."""
        factor = (self._max_kl / kl).sqrt().clamp(_HARDEST, _RECOVERY).nan_to_num(1)
        self.share.mul_(factor).clamp_(_LEAST_SHARE, 1)
