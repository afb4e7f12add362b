"""What a trial finds odd about an environment, although it can be trained on."""

import contextlib
import time
from collections import defaultdict
from typing import Any

import gymnasium as gym
import numpy as np

from ...config.info_keys import InfoKeys
from ..agents.seats import SeatGroup
from ..envs.group import EnvGroup
from ..envs.info import InfoLog
from .play import RandomPlay
from .probe import QUICK_STEPS

_DURATIONS = ("*duration*", "dt", "delta_t", "delta_time", "step_time", "sojourn_time", "hours")


def varying_duration(group: EnvGroup | SeatGroup) -> str | None:
    """A key of info that is named like a length of time, and differs between a few more steps."""
    play, seen, own = RandomPlay(group), defaultdict[str, set[float]](set), group.info
    group.info, deadline = InfoLog(InfoKeys(_DURATIONS), {}), time.monotonic() + 0.5
    with contextlib.suppress(Exception):  # The trial has reported a step that fails.
        while play.steps < QUICK_STEPS and time.monotonic() < deadline:
            group.step(*play.choose())
            play.note_step()
            for key, value in group.info.take().items():
                seen[key].add(value)
    group.info = own
    return next((key for key, values in seen.items() if len(values) > 1), None)


def reward_remarks(largest: float, steps: int) -> list[str]:
    if not largest:
        return [
            f"Random actions earned no reward in {steps:,} steps, so learning may start slowly."
        ]
    if 1e-3 < largest < 1e3:
        return []
    return [
        f"The reward scale is extreme (the largest was {largest:.3g}). Values are normalised, so "
        "it needs no rescaling, but leave clip_rewards off."
    ]


def space_remarks(env: Any, group: EnvGroup) -> list[str]:
    """Look at the observations of the last state and of a few resets."""
    space = group.spaces.observation
    if any(leaf.reads == "nodes" for leaf in space.leaves):
        return []
    declared = space.flatten(env.observation_space)
    seen = [[array[0] for array in group.observations]]
    seen += [space.flatten(env.reset()[0])]
    remarks = []
    for index, (path, leaf) in enumerate(zip(space.paths("observation"), declared, strict=True)):
        if space.leaves[index].feature or space.leaves[index].reads:
            continue
        if isinstance(leaf, gym.spaces.Box):
            values = np.array([np.reshape(parts[index], leaf.shape) for parts in seen], float)
            slack = 1e-5 * np.abs(values)
            if (outside := (values < leaf.low - slack) | (values > leaf.high + slack)).any():
                remarks.append(
                    f"The {path} holds {values[outside][0]:g}, outside its space {leaf}. "
                    "pronk does not rely on the bounds, but this often marks a bug."
                )
        elif not all(leaf.contains(np.asarray(parts[index], leaf.dtype)) for parts in seen):
            remarks.append(f"The {path} is outside its space {leaf}, so the policy cannot see it.")
    return remarks
