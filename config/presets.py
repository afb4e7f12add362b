"""Presets, and filling a `Config` from the one that suits the environment."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ..system.errors import ConfigError
from .algorithms.a2c import A2C
from .algorithms.ppo import PPO
from .algorithms.recipe import Recipe
from .algorithms.sac import SAC
from .algorithms.textbook import TEXTBOOK_IMPALA, TEXTBOOK_PPO
from .fields import given
from .resolved import Settings
from .settings import Config
from .width import SHORTEST_UNROLL, sizes_for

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
    bounds_weight=0.0,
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
_SHORT_BUDGET = 100_000
_DISCRETE = _BASE | _RECIPE | dict(gae_lambda=0.97)
_CONTINUOUS = _BASE | _RECIPE | dict(gae_lambda=0.95, anneal_std=True, bounds_weight=0.2)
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
_PLAIN_IMAGE = _BASE | dict(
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
_NATURE = _PLAIN_IMAGE | _OF_ATARI
_NATURE |= dict(envs=32, network="nature-cnn", schedule="kl", unroll_steps=64, batch_steps=2048)
_IMAGE = _PLAIN_IMAGE | dict(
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
    bounds_weight=0.2,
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
    "atari-large": _NATURE | dict(envs=256, batch_steps=16_384, minibatch_steps=2048),
    "reference": _NATURE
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
_OF_IMAGES = ("image", "atari", "atari-fast", "atari-large", "reference")
_PUBLISHED = (*TEXTBOOK, "reference")
_SIZES = frozenset({"envs", "unroll_steps", "batch_steps", "minibatch_steps"})
_LAG_WITHOUT_PENALTY, _MOST_LAG_FOR_ROOM = 2, 4
_WIDEST_BY_DEFAULT, _FEWEST_BATCHES = 1024, 32


def _sizes(base: Mapping[str, Any], chosen: Mapping[str, Any], fixed: set[str]) -> dict[str, int]:
    """The preset's sizes for the run's environments, as far as those that were set allow."""
    unroll, batch, usual = base["unroll_steps"], base["batch_steps"], base["envs"]
    short = (chosen.get("steps") or math.inf) < _SHORT_BUDGET and batch == _RECIPE["batch_steps"]
    if short and chosen["preset"] in ("discrete", "continuous"):
        unroll, batch = unroll // 2, batch // 2  # The budget would be gone in a few updates.
    envs = max(chosen.get("envs", usual), chosen["envs_per_actor"] or 0)
    if "batch_steps" in chosen:
        usual, batch = usual * chosen["batch_steps"] // batch, chosen["batch_steps"]
        unroll = math.gcd(unroll, batch) if math.gcd(unroll, batch) >= SHORTEST_UNROLL else unroll
    elif "unroll_steps" in chosen:
        unroll, batch = chosen["unroll_steps"], batch // unroll * chosen["unroll_steps"]
    sizes = {"envs": max(1, usual), "unroll_steps": unroll, "batch_steps": max(batch, unroll)}
    return sizes_for(envs, {**base, **sizes}, fixed | chosen.keys())


def _max_envs(settings: Mapping[str, Any], chosen: Mapping[str, Any], recipe: Recipe) -> int | None:
    """A user's own algorithm may have sized its tensors by the settings that it began with."""
    own = ":" in settings["algo"] or settings["preset"] in _PUBLISHED
    if own or settings["deterministic"] or not settings["max_lag"] or _SIZES & chosen.keys():
        return None
    shortest = settings["unroll_steps"] if _fixed_sizes(settings, recipe) else SHORTEST_UNROLL
    steps = settings["steps"] or math.inf
    return int(max(1, min(_WIDEST_BY_DEFAULT, steps / (_FEWEST_BATCHES * shortest))))


def _fixed_sizes(settings: Mapping[str, Any], recipe: Recipe) -> set[str]:
    """A memory learns only within an unroll, and a long replay keeps unrolls of one length."""
    if settings["preset"] in _PUBLISHED or not recipe.sizes_follow_width:
        return {"unroll_steps", "minibatch_steps"}
    return set() if settings["memory"] == "none" else {"unroll_steps"}


def widened(settings: Settings, envs: int) -> Settings:
    """The settings of a run under way, once this many environments are at work."""
    table = given(settings)
    fixed = _fixed_sizes(table, RECIPES.get(settings.algo, PPO))
    sizes: dict[str, Any] = sizes_for(min(envs, settings.max_envs or 0), table, fixed)
    return dataclasses.replace(settings, **sizes)


def most_steps_for(budget: int) -> float:
    """A run ends with a whole batch, which may take it this far."""
    return 1.05 * budget + _BASE["envs"]


def _within_budget(unroll: int, width: int, budget: int | None) -> int:
    """The longest unroll with which whole batches come close to the budget, if any does."""
    for length in range(unroll, 0, -1) if budget else ():
        if budget and budget + -budget % (length * width) <= most_steps_for(budget):
            return length
    return unroll


def resolve(
    config: Config, preset: str, adapted: Mapping[str, Any] = {}, recipe: Recipe | None = None
) -> Settings:
    """Fill every setting left out. The preset's sizes give way to the sizes that were set.

    `adapted` takes the place of the preset's values, for this environment and machine. A user's
    own algorithm gets PPO's `recipe`, unless its own is given.
    """
    chosen = given(config)
    chosen["preset"] = preset if config.preset == "auto" else config.preset
    base: dict[str, Any] = PRESETS[chosen["preset"]]
    recipe = recipe or RECIPES.get((base | chosen)["algo"], PPO)
    if chosen["preset"] in BY_BUDGET and not recipe.image_recipe:
        base = _NATURE if chosen["preset"] == "atari" else _PLAIN_IMAGE
    base = base | dict(adapted)
    base |= recipe.for_images if chosen["preset"] in _OF_IMAGES else recipe.for_vectors
    base |= {"network": adapted["network"]} if "network" in adapted else {}
    base |= recipe.for_goals if (base | chosen)["hindsight"] else {}
    endless = chosen.get("steps", 1) is None and config.seconds is None
    if endless and not recipe.reports_kl:
        base["schedule"] = "constant"
    elif endless and chosen["preset"] in (*BY_BUDGET, "atari-fast"):
        base["schedule"] = "kl"
    if config.seconds is not None:
        base["steps"] = None
    base["memory"] = "lstm" if config.lstm else "none"
    typed = chosen.keys() & {"epochs", "batch_steps", "minibatch_steps"}
    fits = chosen["preset"] not in _PUBLISHED and "fit_epochs" not in recipe.ignored
    base["fit_epochs"] = fits and not typed
    base |= _sizes(base, chosen, _fixed_sizes(base | chosen, recipe))
    unroll = chosen.get("unroll_steps", base["unroll_steps"])
    width = base["batch_steps"] // base["unroll_steps"]
    if base["max_lag"]:  # Where typed sizes leave no room for the environments, lag makes it.
        rows = max(1, chosen.get("batch_steps", width * unroll) // unroll)
        needed = math.ceil(chosen.get("envs", 0) / rows) - 1
        base["max_lag"] = max(base["max_lag"], min(needed, _MOST_LAG_FOR_ROOM))
    lag = chosen.get("max_lag", base["max_lag"])
    group = config.envs_per_actor
    if not lag and (envs := chosen.get("envs", 0)) < width < 2 * envs:
        width = envs  # Each environment then makes exactly one unroll for a batch.
    if group and (config.deterministic or lag == 0 or len(config.tasks) > 1):
        width = -(-width // group) * group
    if chosen.keys().isdisjoint({"unroll_steps", "batch_steps", "minibatch_steps"}):
        base["unroll_steps"] = unroll = _within_budget(unroll, width, (base | chosen)["steps"])
    base["batch_steps"] = max(width, -(-chosen.get("minibatch_steps", 0) // unroll)) * unroll
    batch = chosen.get("batch_steps", base["batch_steps"])
    base["minibatch_steps"] = min(base["minibatch_steps"], batch)
    base["envs"] = max(1, min(base["envs"], (lag + 1) * (batch // unroll)))
    replay = chosen.get("replay", base["replay"])
    base["lag_penalty"] = (
        "lag_penalty" not in recipe.ignored and lag > _LAG_WITHOUT_PENALTY and not replay
    )
    base["max_envs"] = _max_envs(base | chosen, chosen, recipe)
    base["advantage_scale"] = "batch" if (base | chosen)["clip_rewards"] else "running"
    settings = base | chosen
    if settings["steps"] is None and config.seconds is None and settings["schedule"] == "linear":
        raise ConfigError(
            "schedule is linear, but the run has no end. Set steps or seconds, or another schedule."
        )
    return Settings(**given(Config(**settings)))


def stored_settings(table: Mapping[str, Any]) -> Settings:
    """The settings in a checkpoint or a Welcome."""
    return resolve(Config(**table), "discrete")
