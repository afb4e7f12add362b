"""How an algorithm other than PPO changes a preset."""

from collections.abc import Mapping
from typing import Any

_A2C_VECTOR = dict(learning_rate=2e-3, unroll_steps=16, batch_steps=256)
_A2C_IMAGE = dict(learning_rate=5e-4, unroll_steps=16, batch_steps=512)


def for_algorithm(chosen: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """Values to take the place of the preset's. `chosen` holds the user's settings."""
    if chosen.get("algo") != "a2c":
        return {}
    sizes = _A2C_IMAGE if preset["entropy_weight"] else _A2C_VECTOR
    return sizes | dict(epochs=1, replay=0, gae_lambda=1.0, schedule="linear")
