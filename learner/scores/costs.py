"""What episodes cost, beside the limits."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.info_keys import excess
from .sums import Sums

_LEAST_MARGIN, _MOST_MARGIN = 0.01, 0.2  # as shares of the limit


def cost_figures(
    costs: Mapping[str, Sequence[float]], limits: Mapping[str, float]
) -> dict[str, Any]:
    """`costs` and `limits`, as the metrics and an evaluation have them, from each episode's."""
    sums = {key: Sums.of(costs[key]) for key in limits if costs.get(key)}
    details = {
        key: {
            "limit": limits[key],
            "confidence_interval": [x.mean - 1.96 * x.error, x.mean + 1.96 * x.error],
            "share_over": sum(cost > limits[key] for cost in costs[key]) / x.count,
        }
        for key, x in sums.items()
    }
    return {"costs": {key: x.mean for key, x in sums.items()}, "limits": details} if sums else {}


def excess_in(figures: Mapping[str, Any]) -> float:
    """How far the costs in some `cost_figures` are over their limits."""
    limits = {key: x["limit"] for key, x in figures.get("limits", {}).items()}
    return excess(figures.get("costs", {}), limits)


def aim_under(limit: float, costs: Sequence[float], episodes_in_a_batch: float) -> float:
    """Training at the limit itself would end over it in one run of two.

    The price follows each batch's cost, so the policy's own cost wanders by that estimate's error.
    """
    batches = max(1.0, len(costs) / episodes_in_a_batch)
    noise = Sums.of(costs).error * math.sqrt(batches) if costs else 0.0
    return limit - min(max(noise, _LEAST_MARGIN * abs(limit)), _MOST_MARGIN * abs(limit))
