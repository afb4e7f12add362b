"""How unsure a policy is kept: the band for a Gaussian's spread, and starting to explore again."""

import math

from torch import Tensor

from ....config.resolved import Settings
from ....policy.distribution import Gaussian
from ....policy.model import Model
from ...budget import Budget

_LAST_STD = 0.05  # times initial_std
_LEAST_EDGE = 0.25  # Until the last fifth. With less noise than this, gaits stop improving.
_LOOSE_LOGITS = 0.5  # With this standard deviation, the best of a few options is twice as likely.


def follow_band(model: Model, settings: Settings, budget: Budget) -> None:
    """Call after each update. Left alone, a Gaussian's spread collapses early on some tasks, which
    ends exploration, and on others is still wide at the end, which costs return."""
    if (log_std := _banded(model, settings)) is not None:
        low, high = _left(budget.explored) / 2, max(_left(budget.done) + _LAST_STD, _LEAST_EDGE)
        if not model.convolutional:  # A CNN's means are noisy. Pressed further, its return falls.
            high = min(high, max(0.0, 1 - budget.done) + _LAST_STD)
        log_std.clamp_(_log_std(settings, low), _log_std(settings, high))


def suit_rate(rate: Tensor, model: Model, settings: Settings) -> None:
    """Lower the rate to the most that a new run has once its spread is as small.

    That only affects a policy that is trained on, whose first updates would otherwise wreck it.
    """
    if (log_std := _banded(model, settings)) is not None:
        spread = log_std.mean().exp() / settings.initial_std
        rate.clamp_(max=settings.learning_rate * (2 * spread).sqrt())


def loosen(model: Model, settings: Settings, outputs: Tensor, budget: Budget) -> None:
    """Widen the spread, and shrink the logits. `outputs` are the head's for some observations."""
    distribution, head = model.distribution, model.policy_head
    if isinstance(distribution, Gaussian):
        distribution.log_std.data.clamp_(min=_log_std(settings, _left(budget.done)))
    first = 0
    for count, rows, queries in zip(distribution.counts, head.rows, head.queries, strict=True):
        logits, first = outputs[:, first : first + count], first + count
        factor = (_LOOSE_LOGITS / logits.std(1, correction=0).mean()).clamp(max=1)
        head.weight.data[rows + queries] *= factor
        head.bias.data[rows + queries] *= factor


def _banded(model: Model, settings: Settings) -> Tensor | None:
    applies = settings.anneal_std and settings.schedule == "linear"
    if applies and isinstance(model.distribution, Gaussian) and model.distribution.numbers:
        return model.distribution.log_std.data
    return None


def _left(share: float) -> float:
    return max(0.0, 1 - share) ** 2


def _log_std(settings: Settings, share: float) -> float:
    return math.log(settings.initial_std * max(share, 1e-3))
