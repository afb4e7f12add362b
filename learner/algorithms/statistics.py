"""The numbers that an algorithm logs during one update."""

from typing import Any

import torch
from torch import Tensor

from ...system.errors import ConfigError


class Statistics:
    def __init__(self) -> None:
        self.steps: list[dict[str, Tensor]] = []
        """Those of each gradient step, whose means are logged."""
        self.batch: dict[str, Tensor] = {}
        """Those that describe the whole batch."""

    def take(self) -> dict[str, Tensor]:
        """All by name. The log is then empty."""
        steps, batch, self.steps, self.batch = self.steps, self.batch, [], {}
        if len(steps) == 1:
            return steps[0] | batch
        names = dict.fromkeys(name for step in steps for name in step)
        means = {x: torch.stack([step[x] for step in steps if x in step]).mean() for x in names}
        return means | batch


def one_number(value: Any, culprit: str, device: torch.device) -> Tensor:
    """`value` as a float32 without axes. `culprit` begins the message if it is no such number."""
    if isinstance(value, Tensor) and value.numel() == 1:
        return value if value.ndim == 0 and value.dtype == torch.float32 else value.float().sum()
    if isinstance(value, int | float):
        return torch.full((), float(value), device=device)
    raise ConfigError(f"{culprit} {described(value)}. Use one number, such as a tensor's mean().")


def described(value: Any) -> str:
    return f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.60}"
