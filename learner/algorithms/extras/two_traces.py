"""Advantages that blend a short trace with a long one.

The short trace leans on the values and has little noise. The long one sees effects that the values
have not learned yet. A falling return is the sign that the values mislead, so the long trace then
counts for more.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...data.unrolls import Unrolls
from ..maths.vtrace import Trace, moments

_FACTORS = 6.0, 0.2  # of 1 - gae_lambda, for the short trace and the long one
_LONG_SHARES = 0.5, 0.9  # without a setback, and in the deepest one


class TwoTraces:
    def __init__(self, gae_lambda: float, tasks: int, device: torch.device) -> None:
        self._lambdas = [max(0.0, 1 - factor * (1 - gae_lambda)) for factor in _FACTORS]
        self.setbacks = torch.zeros(tasks, device=device)

    def follow(self, setbacks: Sequence[float]) -> None:
        """A GPU would be waited for if the numbers were copied as a whole."""
        for element, depth in zip(self.setbacks, setbacks, strict=False):
            element.fill_(depth)

    def blended(self, unrolls: Unrolls, trace: Trace) -> tuple[Tensor, Tensor]:
        """The long trace's larger advantages are shrunk to the short one's spread first."""
        short, long = map(trace, self._lambdas)
        live, tasks = unrolls.live_by_task(), unrolls.tasks()
        ratio = (moments(short[0], live)[1] / (moments(long[0], live)[1] + 1e-30)).sqrt()
        share = _LONG_SHARES[0] + (_LONG_SHARES[1] - _LONG_SHARES[0]) * self.setbacks
        if tasks is not None:
            ratio, share = ratio[tasks], share[tasks]
        return short[0].lerp(ratio * long[0], share), short[1].lerp(long[1], share)
