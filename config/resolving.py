"""Filling a `Config` from its preset, with sizes that suit one another."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ..system.errors import ConfigError
from .algorithms.ppo import PPO
from .algorithms.recipe import Recipe
from .fields import given
from .presets import BY_BUDGET, PLAIN_ATARI, PLAIN_IMAGE, PRESETS, RECIPES, TEXTBOOK
from .resolved import Settings
from .settings import Config
from .width import SHORTEST_UNROLL, sizes_for

_USUAL, _SHORT_BUDGET = PRESETS["discrete"], 100_000
_OF_IMAGES = ("image", "atari", "atari-fast", "atari-large", "reference")
_PUBLISHED = (*TEXTBOOK, "reference")
_SIZES = frozenset({"envs", "unroll_steps", "batch_steps", "minibatch_steps"})
_LAG_WITHOUT_PENALTY, _MOST_LAG_FOR_ROOM = 2, 4
_WIDEST_BY_DEFAULT, _FEWEST_BATCHES = 1024, 32


def _sizes(base: Mapping[str, Any], chosen: Mapping[str, Any], fixed: set[str]) -> dict[str, int]:
    """The preset's sizes for the run's environments, as far as those that were set allow."""
    unroll, batch, usual = base["unroll_steps"], base["batch_steps"], base["envs"]
    short = (chosen.get("steps") or math.inf) < _SHORT_BUDGET and batch == _USUAL["batch_steps"]
    if short and chosen["preset"] in ("discrete", "continuous"):
        unroll, batch = unroll // 2, batch // 2  # The budget would be gone in a few updates.
    envs = max(chosen.get("envs", usual), chosen["envs_per_actor"] or 0)
    if "batch_steps" in chosen:
        usual, batch = usual * chosen["batch_steps"] // batch, chosen["batch_steps"]
        unroll = math.gcd(unroll, batch) if math.gcd(unroll, batch) >= SHORTEST_UNROLL else unroll
    elif "unroll_steps" in chosen:
        unroll, batch = chosen["unroll_steps"], batch // unroll * chosen["unroll_steps"]
    sizes = {"envs": max(1, usual), "unroll_steps": unroll, "batch_steps": max(batch, unroll)}
    steps = chosen.get("steps", base["steps"])
    return sizes_for(envs, steps, {**base, **sizes}, fixed | chosen.keys())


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
    envs = min(envs, settings.max_envs or 0)
    sizes: dict[str, Any] = sizes_for(envs, settings.steps, table, fixed)
    return dataclasses.replace(settings, **sizes)


def most_steps_for(budget: int) -> float:
    """A run ends with a whole batch, which may take it this far."""
    return 1.05 * budget + _USUAL["envs"]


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
        base = PLAIN_ATARI if chosen["preset"] == "atari" else PLAIN_IMAGE
    base = base | dict(adapted)
    # An algorithm's own network takes the place only of those that were tuned for PPO.
    kept = {} if base["network"].startswith("pooled") else {"network": base["network"]}
    base |= recipe.for_images if chosen["preset"] in _OF_IMAGES else recipe.for_vectors
    base |= kept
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
    base["fit_epochs"] = fits and not typed and ":" not in (base | chosen)["algo"]
    base["fit_horizon"] &= chosen.get("gamma", base["gamma"]) == base["gamma"]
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
