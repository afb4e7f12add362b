"""A2C's defaults. It takes one step for each batch, so its batches are small."""

from .ppo import EXTRAS, WITHOUT_EXTRAS
from .recipe import OF_A_LONG_REPLAY, Recipe

_ONE_STEP = WITHOUT_EXTRAS | dict(
    epochs=1, replay=0, gae_lambda=1.0, schedule="linear", unroll_steps=16
)

A2C = Recipe(
    ignored=OF_A_LONG_REPLAY | EXTRAS | {"epochs", "minibatch_steps", "clip", "advantage_scale"},
    for_vectors=_ONE_STEP
    | dict(
        learning_rate=2e-3,
        batch_steps=256,
        max_lag=2,
        hidden=(64, 64),
        activation="relu",
        max_grad_norm=0.5,
    ),
    for_images=_ONE_STEP | dict(optimiser="adam", learning_rate=5e-4, batch_steps=512),
    reports_kl=False,
    image_recipe=False,
)
