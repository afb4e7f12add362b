"""How an algorithm other than PPO changes a preset."""

from collections.abc import Mapping
from typing import Any

_A2C_VECTOR = dict(
    learning_rate=2e-3,
    unroll_steps=16,
    batch_steps=256,
    max_lag=2,
    hidden=(64, 64),
    activation="relu",
    max_grad_norm=0.5,
)
_A2C_IMAGE = dict(optimiser="adam", learning_rate=5e-4, unroll_steps=16, batch_steps=512)

WITHOUT_PPO_EXTRAS = dict(
    two_traces=False,
    refresh_targets=False,
    entropy_floor=0.0,
    novelty_weight=0.0,
    bounds_weight=0.0,
    critic_rate_factor=1.0,
)
_SAC: dict[str, Any] = WITHOUT_PPO_EXTRAS | dict(
    anneal_std=False,
    hold_noise=True,
    short_start=True,
    stagger_episodes=False,
    final_value_weight=1.0,
    steps=200_000,
    envs=8,
    max_lag=2,
    unroll_steps=32,
    batch_steps=256,
    minibatch_steps=128,
    samples_per_step=256.0,
    recency=1.0,
    replay_steps=1_000_000,
    hidden=(128, 128),
    activation="relu",
    critic_norm=True,
    initial_std=1.0,
    gamma=0.99,
    gae_lambda=0.6,
    optimiser="adam",
    learning_rate=3e-3,
    schedule="linear",
    max_grad_norm=100.0,
    entropy_weight=0.0,
    value_weight=1.0,
    epochs=1,
    replay=0,
    anneal_entropy=False,
    attend_to_motion=False,
    uneven_start=False,
)
# A sample of images costs about 30 times the arithmetic and 100 times the memory.
_SAC_IMAGE = _SAC | dict(
    steps=500_000,
    short_start=False,
    samples_per_step=6.0,
    recency=3.0,
    replay_steps=250_000,
    hidden=(256,),
    optimiser="muon",
    attend_to_motion=True,
    learning_rate=1e-3,
    gamma=0.98,
    gae_lambda=0.85,
    value_weight=4.0,
)
_OF_IMAGES = ("image", "atari", "atari-fast", "atari-large", "reference")


def for_algorithm(chosen: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """Values to take the place of the preset's. `chosen` holds the user's settings."""
    if chosen.get("algo") == "sac":
        return _for_sac(chosen)
    if chosen.get("algo") != "a2c":
        return {}
    sizes = _A2C_IMAGE if preset["entropy_weight"] else _A2C_VECTOR
    return sizes | WITHOUT_PPO_EXTRAS | dict(epochs=1, replay=0, gae_lambda=1.0, schedule="linear")


def _for_sac(chosen: Mapping[str, Any]) -> dict[str, Any]:
    values = _SAC_IMAGE if chosen["preset"] in _OF_IMAGES else _SAC
    endless = chosen.get("steps", 1) is None and chosen["seconds"] is None
    return values | ({"schedule": "constant"} if endless else {})
