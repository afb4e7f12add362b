"""Choosing the fastest way that agrees with the plain one."""

import time
from collections.abc import Callable

from ...config.resolved import Settings
from ...policy.in_numpy import NumpyInference, suits_numpy
from ...policy.inference import Inference, Observations
from ...policy.model import Model
from .checked import CheckedInt8Inference
from .int8 import Int8Inference


def fastest_inference(
    model: Model, settings: Settings, sample: Observations, tell: Callable[[str], None]
) -> Inference:
    """Try the fast path that fits the model against the plain one, on real observations.

    int8 then goes on checking itself during play.
    """
    plain, leaf = Inference(model), model.policy_leaves[0]
    in_bytes = leaf.pixels and leaf.leaf.stored_dtype == "uint8"
    if suits_numpy(model):
        kind = NumpyInference
    elif settings.precision != "auto" or settings.deterministic:
        return plain
    elif model.reads_one_box and leaf.axes and in_bytes:
        kind = Int8Inference
    else:
        if any(leaf.pixels for leaf in model.policy_leaves):
            tell("Actors infer in float32: int8 covers a built-in CNN on a lone image of bytes.")
        return plain
    try:
        fast = CheckedInt8Inference(model, tell) if kind is Int8Inference else kind(model)
        fast.refresh(sample)
        expected = plain.features(sample)
        error = float((fast.features(sample) - expected).norm() / (expected.norm() + 1e-3))
    except (RuntimeError, AttributeError, TypeError) as problem:
        tell(f"Actors infer in float32: {kind.name} is not available here ({problem}).")
        return plain
    if not error <= kind.tolerance:
        tell(f"Actors infer in float32: {kind.name} differs from it by {error:.0%}.")
        return plain
    if kind is Int8Inference and _seconds(fast, sample) > _seconds(plain, sample):
        tell("Actors infer in float32, which is faster than int8 on this CPU.")
        return plain
    return fast


def _seconds(inference: Inference, sample: Observations) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        inference.features(sample)
        times.append(time.perf_counter() - start)
    return min(times)
