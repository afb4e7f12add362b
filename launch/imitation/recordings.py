"""A local Minari data set as unrolls."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ...actors.agents.scripted import flat_actions
from ...actors.envs.describe import describe_space
from ...actors.envs.group import stacked_finals
from ...actors.envs.returned import ending_flags
from ...protocol.spaces.actions import ActionDecoder
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import (
    FILLER,
    RESET,
    TERMINATED,
    TRUNCATED,
    UnrollData,
    UnrollLayout,
    is_sound,
)
from ...system.errors import ConfigError

MINARI = "minari:"


def open_data_set(name: str, spaces: Spaces) -> Any:
    """Refuse one that is not on this machine, or has other spaces. Nothing is downloaded."""
    try:
        import minari
    except ImportError:
        raise ConfigError(f"{name} needs Minari. Run: pip install 'minari[hdf5]'") from None
    try:
        data = minari.load_dataset(name.removeprefix(MINARI), download=False)
    except (OSError, ValueError, ImportError) as error:
        raise ConfigError(
            f"{name} cannot be read ({error!s:.200}). `minari list local` shows the data sets on "
            "this machine, and `minari download` fetches one."
        ) from None
    if spaces.agents or spaces.stacked_frames or any(x.feature for x in spaces.observation.leaves):
        raise ConfigError(
            f"{name} cannot teach several agents, a Sequence or Atari's stacks of frames. "
            "Imitate a function or a run instead."
        )
    recorded = Spaces(
        describe_space(data.observation_space, "observation"),
        describe_space(data.action_space, "action"),
    )
    if difference := Spaces(spaces.observation, spaces.action).policy_difference(recorded):
        raise ConfigError(
            f"{name} does not fit the environment: {difference}. Name a data set that was recorded "
            "with the same spaces, wrappers and frame_stack."
        )
    return data


def recorded_rows(
    data: Any,
    name: str,
    layout: UnrollLayout,
    most_bytes: int,
    beat: Callable[[], None],
    durations: str | None = None,
) -> tuple[UnrollData, int]:
    """Its first episodes, as many as fit into `most_bytes`, and their number."""
    blank, episodes, finals, size = layout.allocate(0).rows, [], [], 0
    for episode in data.iterate_episodes():
        if size > most_bytes:
            break
        if len(episode.rewards):
            columns, final = _columns(episode, name, layout.spaces, durations)
            finals += [final] if columns[0][-1] & TRUNCATED else []
            # A memory is empty at the start of a row, so each episode then starts its own.
            episodes.append(_filled(columns, layout.steps) if blank.state.shape[1] else columns)
            size += sum(x.nbytes for x in episodes[-1])
        beat()
    if not episodes:
        raise ConfigError(f"{name} holds no steps. Name another data set.")
    joined = _filled([np.concatenate(x) for x in zip(*episodes, strict=True)], layout.steps)
    count = len(joined[0]) // layout.steps
    rows = (unrolls := layout.allocate(count)).rows
    times = rows.measures[..., 0] if durations else np.empty_like(rows.rewards)
    targets = rows.flags, rows.rewards, times, rows.discrete, rows.continuous, rows.masks
    for target, column in zip((*targets, *rows.observations), joined, strict=True):
        target[:, : layout.steps] = column.reshape(count, layout.steps, *column.shape[1:])
    for leaf in rows.observations:
        leaf[:, -1] = np.roll(leaf[:, 0], -1, 0)
    return dataclasses.replace(unrolls, finals=stacked_finals(finals, layout.spaces)), len(episodes)


def _columns(
    episode: Any, name: str, spaces: Spaces, durations: str | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Flags, rewards, durations, choices, numbers, masks and each leaf of the observation, with a
    row for each step. Then come the leaves of the final observation."""
    steps, decoder = len(episode.rewards), ActionDecoder(spaces.action)
    parts = zip(
        spaces.observation.leaves, spaces.observation.flatten(episode.observations), strict=True
    )
    seen = [np.asarray(x, leaf.stored_dtype).reshape(-1, *leaf.shape) for leaf, x in parts]
    leaves, rewards = [x[:steps] for x in seen], np.asarray(episode.rewards, np.float64)
    times = np.asarray((episode.infos or {}).get(durations, np.ones(steps)), np.float64)[-steps:]
    if not all(map(is_sound, [*seen, rewards, times])):
        raise ConfigError(f"Episode {episode.id} of {name} holds a number that is not finite.")
    # Recorders often keep a number as it was before the environment clipped it.
    recorded = [
        np.reshape(x, (steps, -1)).clip(rule.low, rule.high) if rule.leaf.kind == "box" else x
        for rule, x in zip(decoder.rules, spaces.action.flatten(episode.actions), strict=True)
    ]
    actions = [spaces.action.assemble(iter(step)) for step in zip(*recorded, strict=True)]
    discrete, continuous = flat_actions(decoder, actions, f"Episode {episode.id} of {name} holds")
    masks = np.ones((steps, sum(spaces.choice_counts) * spaces.masked), np.uint8)
    if spaces.mask_leaves:
        masks[:] = spaces.observed_mask(leaves)
    elif spaces.masked:
        kept = np.asarray((episode.infos or {}).get("action_mask", ()))
        if kept.shape == (steps + 1, masks.shape[1]):
            masks[:] = kept[:steps] != 0
    if spaces.masked:  # What was played counts as legal, or its loss would have no bound.
        np.put_along_axis(masks, discrete + np.cumsum([0, *spaces.choice_counts[:-1]]), 1, 1)
    flags = np.zeros(steps, np.uint8)
    flags[-1] = ending_flags(episode.terminations[-1], True)
    return [flags, rewards, times, discrete, continuous, masks, *leaves], [x[-1] for x in seen]


def _filled(columns: list[np.ndarray], steps: int) -> list[np.ndarray]:
    """The columns with filler at their end, up to a multiple of that many steps."""
    count = len(columns[0])
    places = np.arange(count + -count % steps).clip(max=count - 1)
    filled = [column[places] for column in columns]
    filled[0][count:] = FILLER | TERMINATED | RESET
    return filled
