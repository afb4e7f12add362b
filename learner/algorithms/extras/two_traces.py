"""Advantages that blend a short trace with a long one.

The short trace leans on the values and has little noise. The long one sees effects that the values
have not learned yet.
"""

from torch import Tensor

from ...data.unrolls import Unrolls
from ..maths.vtrace import Trace, moments

_FACTORS = 6.0, 0.2  # of 1 - gae_lambda, for the short trace and the long one


def blended(unrolls: Unrolls, trace: Trace, gae_lambda: float) -> tuple[Tensor, Tensor]:
    """The long trace's larger advantages are shrunk to the short one's spread first."""
    short, long = (trace(max(0.0, 1 - factor * (1 - gae_lambda))) for factor in _FACTORS)
    live, tasks = unrolls.live_by_task(), unrolls.tasks()
    ratio = (moments(short[0], live)[1] / (moments(long[0], live)[1] + 1e-30)).sqrt()
    ratio = ratio if tasks is None else ratio[tasks]
    return short[0].lerp(ratio * long[0], 0.5), short[1].lerp(long[1], 0.5)
