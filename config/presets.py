"""The presets: the values for whatever a user leaves out."""

from typing import Any

from .algorithms.a2c import A2C
from .algorithms.sac import SAC
from .algorithms.textbook import TEXTBOOK_IMPALA, TEXTBOOK_PPO

_BASE: dict[str, Any] = dict(
    steps=1_000_000,
    envs=16,
    max_lag=2,
    frame_stack=1,
    network="auto",
    choose_from=(),
    hidden=(64, 64),
    lstm_size=64,
    normalise_observations=True,
    initial_std=1.0,
    gamma=0.995,
    gae_lambda=0.98,
    learning_rate=1e-3,
    schedule="linear",
    unroll_steps=64,
    batch_steps=1024,
    minibatch_steps=256,
    epochs=4,
    clip=0.2,
    entropy_weight=0.0,
    value_weight=0.5,
    max_grad_norm=0.5,
    optimiser="adam",
    clip_rewards=False,
    replay=0,
    anneal_entropy=False,
    algo="ppo",
    activation="relu",
    max_kl=None,
    novelty_weight=0.0,
    hold_noise=False,
    short_start=False,
    stagger_episodes=False,
    critic_rate_factor=1.0,
    two_traces=False,
    fit_horizon=False,
    anneal_std=False,
    samples_per_step=256.0,
    recency=1.0,
    hindsight=0.0,
    replay_steps=1_000_000,
    critic_norm=False,
    uneven_start=False,
    attend_to_motion=False,
)
_MOST_KL = 0.1  # Healthy runs stay under this, and so never meet it.
_RECIPE: dict[str, Any] = dict(
    hidden=(128, 128),
    activation="tanh",
    critic_norm=True,
    gamma=0.997,
    two_traces=True,
    fit_horizon=True,
    max_kl=_MOST_KL,
    novelty_weight=0.6,
    stagger_episodes=True,
    critic_rate_factor=3.0,
    max_grad_norm=1.0,
    epochs=5,
    unroll_steps=128,
    batch_steps=2048,
    max_lag=1,
)
_DISCRETE = _BASE | _RECIPE | dict(gae_lambda=0.97)
_CONTINUOUS = _BASE | _RECIPE | dict(gae_lambda=0.95, anneal_std=True)
_MUJOCO = _BASE | dict(
    hidden=(128, 128),
    initial_std=0.4,
    gamma=0.99,
    gae_lambda=0.97,
    learning_rate=5e-4,
    unroll_steps=128,
    batch_steps=2048,
    epochs=10,
    max_lag=1,
)
PLAIN_IMAGE = _BASE | dict(
    lstm_size=256,
    gamma=0.99,
    gae_lambda=0.95,
    learning_rate=5e-4,
    unroll_steps=32,
    batch_steps=512,
    epochs=3,
    entropy_weight=0.01,
    max_grad_norm=1.0,
)
_OF_ATARI: dict[str, Any] = dict(steps=10_000_000, frame_stack=4, clip_rewards=True)
PLAIN_ATARI = PLAIN_IMAGE | _OF_ATARI
PLAIN_ATARI |= dict(envs=32, network="nature-cnn", schedule="kl", unroll_steps=64, batch_steps=2048)
_IMAGE = PLAIN_IMAGE | dict(
    envs=8,
    max_lag=1,
    network="pooled-cnn",
    gae_lambda=0.9,
    optimiser="muon",
    learning_rate=1.2e-3,
    unroll_steps=128,
    batch_steps=1024,
    epochs=2,
    replay=1,
    anneal_entropy=True,
    anneal_std=True,
    stagger_episodes=True,
    attend_to_motion=True,
    value_weight=2.0,
    max_kl=_MOST_KL,
)
_ATARI = _IMAGE | _OF_ATARI

# These two have the published values for MuJoCo and for Atari. docs/parts.md gives the sources.
TEXTBOOK: dict[str, dict[str, Any]] = {
    "textbook-ppo": _BASE
    | dict(
        algo="textbook-ppo",
        envs=1,
        max_lag=0,
        activation="tanh",
        gamma=0.99,
        gae_lambda=0.95,
        learning_rate=3e-4,
        unroll_steps=2048,
        batch_steps=2048,
        minibatch_steps=64,
        epochs=10,
    ),
    "textbook-impala": _BASE
    | dict(
        algo="textbook-impala",
        envs=32,
        normalise_observations=False,
        gamma=0.99,
        gae_lambda=1.0,
        optimiser="rmsprop",
        learning_rate=6e-4,
        unroll_steps=20,
        batch_steps=640,
        epochs=1,
        entropy_weight=0.01,
        max_grad_norm=40.0,
        clip_rewards=True,
        hidden=(256, 256),
        lstm_size=256,
    ),
}

PRESETS: dict[str, dict[str, Any]] = TEXTBOOK | {
    "discrete": _DISCRETE,
    "continuous": _CONTINUOUS,
    "image": _IMAGE,
    "mujoco": _MUJOCO,
    "atari": _ATARI,
    "atari-fast": _ATARI | dict(steps=300_000),
    "atari-large": PLAIN_ATARI | dict(envs=256, batch_steps=16_384, minibatch_steps=2048),
    "reference": PLAIN_ATARI
    | dict(
        unroll_steps=32,
        batch_steps=1024,
        epochs=1,
        normalise_observations=False,
        schedule="constant",
        learning_rate=2.5e-4,
    ),
}

RECIPES = {"a2c": A2C, "sac": SAC, "textbook-ppo": TEXTBOOK_PPO, "textbook-impala": TEXTBOOK_IMPALA}
BY_BUDGET = "image", "atari"
"""The presets whose sizes follow the budget and the machine."""
