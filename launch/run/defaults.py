"""Defaults that follow the environment and the machine. docs/settings.md states the rules."""

import math
from typing import Any

from ...actors.probing.probe import EnvFacts, Trial
from ...config.fields import given
from ...config.presets import PRESETS, TEXTBOOK
from ...config.settings import Config
from ...protocol.spaces.space import Spaces
from ...system.machine import usable_cores

_DENSE_LAMBDA, _LEAST_GAMMA = 0.6, 0.9
_DENSE_MLP = dict(optimiser="muon", hidden=(128, 128))
_ENVS_FOR_A_CORE, _MOST_FOR_A_CPU, _MOST_FOR_A_GPU = 4, 32, 1024
_AGENT_SIZES = dict(envs=64, unroll_steps=32, batch_steps=1024)
_SELF_PLAY = dict(
    entropy_weight=0.09,
    anneal_entropy=True,
    gamma=0.99,
    gae_lambda=0.9,
    hidden=(128, 128),
    optimiser="muon",
)
_MOST_CELLS = 19 * 19
_PARTNERS = dict(gae_lambda=0.9, hidden=(128, 128), epochs=8)
_PARTNERS_HORIZON = 0.4  # of an episode, which makes up for the noise that their λ lets in


def suitable_preset(spaces: Spaces, *, atari: bool, mujoco: bool) -> str:
    if atari:
        return "atari"
    if any(leaf.image_axes for leaf in spaces.observation.leaves):
        return "image"
    if mujoco:
        return "mujoco"
    return "continuous" if spaces.continuous_size else "discrete"


def for_layout(
    config: Config, facts: EnvFacts, preset: str, on_gpu: bool = False
) -> dict[str, Any]:
    """Values to take the place of the preset's."""
    if preset in TEXTBOOK:
        return {"envs": max(PRESETS[preset]["envs"], facts.seats)}
    if facts.seats:
        batch = _AGENT_SIZES["batch_steps"] * min(4, len(facts.spaces.policies))
        batch = max(batch, facts.seats * _AGENT_SIZES["unroll_steps"])
        partners = _PARTNERS if facts.spaces.other_policies and preset != "image" else {}
        self_play = _SELF_PLAY | ({"network": "board-cnn"} if _plays_on_a_board(facts) else {})
        uneven = bool(facts.spaces.other_policies) and not config.self_play
        return (
            _AGENT_SIZES
            | {"batch_steps": batch, "uneven_start": uneven}
            | (self_play if config.self_play else partners)
        )
    if preset == "atari" and not config.deterministic:
        return {"envs": _busy_envs(config, on_gpu)}
    return {}


def for_episodes(
    config: Config, facts: EnvFacts, trial: Trial | None, preset: str
) -> dict[str, Any]:
    """The same for short episodes, unless the user chose the preset or the setting."""
    if not trial or config.preset != "auto":
        return {}
    wanted, short, partners = {}, trial.short_episodes, facts.spaces.other_policies
    if short and (short.cut or short.dense):
        wanted["gamma"] = _gamma_for(short.steps * (_PARTNERS_HORIZON if partners else 1))
    elif config.self_play and trial.episodes:  # A quick win leaves less to chance.
        wanted["gamma"] = _gamma_for(trial.episode_steps)
    # A low λ leans on the values, and one role's cannot see what it has caused in another.
    leaning = short and short.dense and config.algo != "a2c" and not partners
    if leaning:
        wanted["gae_lambda"] = _DENSE_LAMBDA
    usual = PRESETS[preset] | for_layout(config, facts, preset)
    wanted = {name: value for name, value in wanted.items() if value < usual[name]}
    built_in = given(config).get("network", "auto") in ("auto", "mlp")
    slowing = given(config).get("schedule", "linear") == "linear"  # Muon's steps need that.
    if leaning and built_in and slowing and preset in ("discrete", "continuous"):
        wanted |= _DENSE_MLP  # The values' errors then set the limit, and these make them smaller.
    return {name: value for name, value in wanted.items() if name not in given(config)}


def group_sizes(config: Config, facts: EnvFacts, envs: int) -> list[int | None]:
    """Values of `envs_per_actor` to try in turn, so that an actor has whole worlds or all tasks."""
    unit = facts.seats or len(config.tasks)
    if config.envs_per_actor or unit == 1:
        return [config.envs_per_actor]
    actors = config.actors if isinstance(config.actors, int) else int(usable_cores()) // 2
    actors = 2 if config.deterministic else max(2, actors)
    return [unit * max(1, envs // actors // unit), unit, *([None] if facts.seats else [])]


def _plays_on_a_board(facts: EnvFacts) -> bool:
    """Whether every policy sees an image, and none of those has many cells."""
    cells = [
        [math.prod(x.shape[axis] for axis in x.image_axes) for x in own.leaves if x.image_axes]
        for own in (spaces.observation for spaces in facts.spaces.policies)
    ]
    return all(counts and max(counts) <= _MOST_CELLS for counts in cells)


def _gamma_for(steps: float) -> float:
    return round(max(_LEAST_GAMMA, 1 - 1 / steps), 3)


def _busy_envs(config: Config, on_gpu: bool) -> int:
    """A learner on a CPU is the limit long before the cores are."""
    on_gpu = on_gpu if config.device == "auto" else config.device != "cpu"
    cores = int(usable_cores()) * (1 + len(config.hosts))
    if not on_gpu:
        cores //= 4  # It needs the other three.
    envs = min(_ENVS_FOR_A_CORE * cores, _MOST_FOR_A_GPU if on_gpu else _MOST_FOR_A_CPU)
    return 1 << max(PRESETS["atari"]["envs"], envs).bit_length() - 1
