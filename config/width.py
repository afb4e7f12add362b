"""The one rule by which a run's sizes follow its width, which is its number of environments."""

import math
from collections.abc import Collection, Mapping
from typing import Any

SHORTEST_UNROLL = 8
"""A shorter one would cut the advantages' traces before they reach a late reward."""
_STEADY_UNROLL = 16  # Below it the advantages lean so hard on the values that some runs collapse.
_STEPS_FOR_WIDTH = 0.25
_USUAL_MINIBATCHES = 8  # in one epoch, at the widths for which the presets were tuned
_PASSES_IN_A_RUN = 500  # A run with fewer is short of steps, and not of time.
_FEWEST_BATCHES, _LARGEST_BATCH, _MOST_BYTES = 200, 8192, 1 << 28
_FEWEST_EPOCHS = 2  # With one, the pass for the targets would cost half as much as the learning.


def sizes_for(
    envs: int, steps: float | None, sizes: Mapping[str, Any], fixed: Collection[str] = ()
) -> dict[str, int]:
    """The `sizes`, changed so that a batch holds an unroll from each of `envs` environments.

    Unrolls shorten first, which keeps the batch and so the number of updates. Then the batch
    grows, and the minibatch with its square root. Unrolls become very short only if the budget of
    `steps` cannot afford a larger batch. The sizes that are named in `fixed` stay.
    """
    unroll, batch, minibatch = (sizes[f"{x}_steps"] for x in ("unroll", "batch", "minibatch"))
    room, first_batch = max(batch // unroll, sizes["envs"]), batch
    while room < envs:
        room *= 2
        grows = "batch_steps" not in fixed and 2 * batch <= _affordable_batch(steps)
        shortest = _STEADY_UNROLL if grows else SHORTEST_UNROLL
        if unroll >= 2 * shortest and not unroll % 2 and "unroll_steps" not in fixed:
            unroll //= 2
        elif "batch_steps" not in fixed:
            batch *= 2
    if "minibatch_steps" not in fixed:
        minibatch = round(minibatch * math.sqrt(batch / first_batch))
    return dict(unroll_steps=unroll, batch_steps=batch, minibatch_steps=minibatch)


def _affordable_batch(steps: float | None) -> float:
    """The largest batch of which a budget still has enough."""
    return _LARGEST_BATCH if steps is None else min(steps / _FEWEST_BATCHES, _LARGEST_BATCH)


def too_short_to_grow(steps: float, sizes: Mapping[str, Any]) -> bool:
    """Whether the budget would have too few batches of twice the size."""
    return 2 * sizes["batch_steps"] > _affordable_batch(steps)


def sizes_for_budget(
    steps: float, step_bytes: int, most_envs: float, sizes: Mapping[str, Any]
) -> dict[str, int]:
    """The `sizes` for images, grown as far as the budget still has enough batches.

    A larger batch from more environments has less noise, and a short run cannot afford it.
    """
    batch, room = sizes["batch_steps"], most_envs * sizes["unroll_steps"]
    while 2 * batch <= min(_affordable_batch(steps), _MOST_BYTES / step_bytes, room):
        batch *= 2
    return dict(
        envs=batch // sizes["unroll_steps"],
        unroll_steps=sizes["unroll_steps"],
        batch_steps=batch,
        minibatch_steps=max(sizes["minibatch_steps"], batch // _USUAL_MINIBATCHES),
    )


def epochs_in_a_hurry(epochs: int, minibatches: float, batches: float) -> int:
    """The passes that give a wide batch as many gradient steps as `epochs` give a usual one.

    `batches` is how many the budget has.
    """
    wanted = max(epochs * _USUAL_MINIBATCHES / minibatches, _PASSES_IN_A_RUN / batches)
    return min(epochs, max(_FEWEST_EPOCHS, round(wanted)))


def cost_of_width(rows: int, usual_rows: int) -> float:
    """How many times the steps a run needs if its batches hold more unrolls than usual.

    docs/learning.md#width has the measurements.
    """
    return max(1.0, rows / usual_rows) ** _STEPS_FOR_WIDTH
