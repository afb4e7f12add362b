"""Defaults that follow the spaces and the machine. docs/api/presets.md states the rules."""

import math
from typing import Any

from ...actors.probing.probe import EnvFacts
from ...config.algorithms.ppo import WITHOUT_EXTRAS
from ...config.algorithms.recipe import Recipe
from ...config.fields import given
from ...config.presets import BY_BUDGET, PRESETS, TEXTBOOK
from ...config.settings import Config
from ...config.width import sizes_for, sizes_for_budget, too_short_to_grow
from ...protocol.spaces.spaces import Spaces
from ...protocol.spaces.structure import grid_axes, structure_of
from ...system.machine import usable_cores

_ENVS_FOR_A_CORE, _MOST_FOR_A_CPU, _MOST_FOR_A_GPU = 4, 32, 1024
_AGENT_SIZES = dict(envs=64, unroll_steps=32, batch_steps=1024)
_SELF_PLAY = WITHOUT_EXTRAS | dict(
    critic_norm=False,
    activation="relu",
    max_lag=2,
    entropy_weight=0.09,
    anneal_entropy=True,
    gamma=0.96,
    gae_lambda=0.9,
    hidden=(128, 128),
    optimiser="muon",
)
_SELF_PLAY_ON_IMAGES = dict(learning_rate=5e-4, epochs=3, value_weight=0.5)
_LONG_BUDGET = 20_000_000
_MOST_BYTES_TO_REPLAY = 1 << 26  # in each of the batches that are kept
_MOST_CELLS = 19 * 19
# Shared layers learn from every row or cell of a step, and so need fewer passes.
_STRUCTURED = dict(
    hidden=(128,),
    activation="relu",
    epochs=3,
    learning_rate=3e-3,
    gamma=0.99,
    gae_lambda=0.8,
    two_traces=False,
)
_FEW_NUMBERS, _LEAST_STD = 3, 0.4


def suitable_preset(spaces: Spaces, *, atari: bool, self_play: bool = False) -> str:
    if atari:
        return "atari"
    leaves = (leaf for policy in spaces.policies for leaf in policy.observation.leaves)
    if any(leaf.image_axes and (self_play or not grid_axes(leaf)) for leaf in leaves):
        return "image"
    return "continuous" if spaces.continuous_size else "discrete"


def for_layout(
    config: Config, facts: EnvFacts, preset: str, on_gpu: bool, recipe: Recipe
) -> dict[str, Any]:
    """Values to take the place of the preset's."""
    if preset in TEXTBOOK:
        return {"envs": max(PRESETS[preset]["envs"], facts.seats)}
    by_spaces: dict[str, Any] = {}
    on_gpu = on_gpu if config.device == "auto" else config.device != "cpu"
    if preset in BY_BUDGET and recipe.image_recipe:
        by_spaces = _image_network(config, facts, on_gpu)
        sized = recipe.sizes_follow_width and not facts.seats
        by_spaces |= _image_sizes(config, facts, preset, on_gpu) if sized else {"replay": 0}
    if preset == "continuous":
        by_spaces["initial_std"] = _initial_std(facts.spaces)
    if preset in ("discrete", "continuous", "image") and not config.self_play:
        by_spaces |= _for_structure(config, facts, preset)
    if facts.seats:
        batch = _AGENT_SIZES["batch_steps"] * min(4, len(facts.spaces.policies))
        batch = max(batch, facts.seats * _AGENT_SIZES["unroll_steps"])
        self_play = _SELF_PLAY | (_SELF_PLAY_ON_IMAGES if preset == "image" else {})
        self_play |= {"network": "board-cnn"} if _plays_on_a_board(facts) else {}
        uneven = bool(facts.spaces.other_policies) and not config.self_play
        return (
            by_spaces
            | _AGENT_SIZES
            | {"batch_steps": batch, "uneven_start": uneven}
            | (self_play if config.self_play else {})
        )
    return by_spaces


def _image_network(config: Config, facts: EnvFacts, on_gpu: bool) -> dict[str, Any]:
    if not all(any(x.image_axes for x in own.observation.leaves) for own in facts.spaces.policies):
        return {"network": "auto"}
    long = (given(config).get("steps") or 0) >= _LONG_BUDGET
    # A lesson comes before the device is known, and so has the network for a CPU.
    return {"network": "pooled-resnet"} if on_gpu and long and not config.imitate else {}


def _image_sizes(config: Config, facts: EnvFacts, preset: str, on_gpu: bool) -> dict[str, Any]:
    chosen, spaces, usual = given(config), facts.spaces, PRESETS[preset]
    steps = chosen.get("steps", 0 if config.seconds else usual["steps"]) or 0
    step_bytes = sum(leaf.size * leaf.stored_dtype.itemsize for leaf in spaces.leaves)
    typed = chosen.keys() & {"batch_steps", "unroll_steps"}
    most = chosen.get("max_envs") or math.inf
    values: dict[str, Any] = sizes_for_budget(0 if typed else steps, step_bytes, most, usual)
    large = chosen.get("batch_steps", values["batch_steps"]) * step_bytes > _MOST_BYTES_TO_REPLAY
    if large or spaces.continuous_size or not too_short_to_grow(steps, usual):
        values["replay"] = 0
    if spaces.continuous_size:  # A Gaussian's mean drifts with any change of the features.
        values["learning_rate"] = usual["learning_rate"] / 2
        values |= {name: values[name] // 4 for name in ("unroll_steps", "batch_steps")}
        values |= {name: PRESETS["continuous"][name] for name in ("gamma", "gae_lambda")}
    if preset == "atari" and not config.deterministic and "envs" not in chosen:
        envs = max(values["envs"], min(most, _busy_envs(config, on_gpu)))
        values |= sizes_for(envs, steps, values) | {"envs": envs}
    return values


def _for_structure(config: Config, facts: EnvFacts, preset: str) -> dict[str, Any]:
    """Entities that no action may pick from need nothing but the usual network."""
    found = [structure_of(x, (), wanted=True) for x in facts.spaces.policies]
    chosen, leaves = given(config), facts.spaces.leaves
    tables = [x for each in found for x in each.tables if x.choices or x.edges]
    if chosen.get("frame_stack", 1) > 1 and not any(leaf.feature for leaf in leaves):
        tables = []  # The rows are frames.
    if not (chosen.get("choose_from") or tables or any(any(each[1:]) for each in found)):
        return {}
    if chosen.get("network", "structured") != "structured":
        return {}
    values = {"network": "structured", "choose_from": facts.choose_from}
    return values | ({} if preset == "image" else _STRUCTURED)


def _initial_std(spaces: Spaces) -> float:
    """An action of a few numbers explores its whole range. One of many gets less noise on each,
    because a body that jerks all of its joints at once falls over, and learns to move like that."""
    numbers = max(1, *(policy.continuous_size for policy in spaces.policies))
    return round(min(1.0, max(_LEAST_STD, _FEW_NUMBERS / numbers)), 2)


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


def _busy_envs(config: Config, on_gpu: bool) -> int:
    """A learner on a CPU is the limit long before the cores are."""
    cores = int(usable_cores()) * (1 + len(config.hosts))
    if not on_gpu:
        cores //= 4  # It needs the other three.
    envs = min(_ENVS_FOR_A_CORE * cores, _MOST_FOR_A_GPU if on_gpu else _MOST_FOR_A_CPU)
    return 1 << max(PRESETS["atari"]["envs"], envs).bit_length() - 1
