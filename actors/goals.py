"""What steps would have paid for other goals, so that a learner with no environment can relabel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..protocol.wire.unroll import FILLER, TERMINATED, TRUNCATED, Rows, is_sound
from ..system.errors import ConfigError
from ..system.imports import import_callable
from .envs.group import EnvGroup

GoalReward = Callable[[np.ndarray, np.ndarray, Any], Any]
_REMEDY = "Name a function that does as --goal-reward, or set --hindsight 0."
_ROUNDED_SHARE = 0.01  # A goal at the very edge of a threshold may be tipped by rounding.


def goal_reward(name: str | None, group: EnvGroup) -> GoalReward | None:
    """The function that is named, or else the environment's own `compute_reward`."""
    if name:
        return import_callable(name)
    env = getattr(group.members[0], "unwrapped", group.members[0])
    for holder in group.members[0], env, *getattr(env, "envs", [])[:1]:
        if hasattr(holder, "has_wrapper_attr") and holder.has_wrapper_attr("compute_reward"):
            return holder.get_wrapper_attr("compute_reward")
        if hasattr(holder, "compute_reward"):
            return holder.compute_reward
    return None


def rewards_for(function: GoalReward, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """[N], for goals [N, ...]."""
    try:
        rewards = np.asarray(function(achieved, desired, {}), np.float64).reshape(len(achieved))
    except Exception as error:
        raise ConfigError(
            "The reward for goals must give one number for each row of a batch, with an empty "
            f"info, but it failed: {type(error).__name__}: {error!s:.200}. {_REMEDY}"
        ) from None
    if not is_sound(rewards):
        raise ConfigError(f"The reward for goals must give finite numbers. {_REMEDY}")
    return rewards


def in_hindsight(
    function: GoalReward, rows: Rows[np.ndarray], finals: Sequence[np.ndarray], leaf: int
) -> np.ndarray:
    """[B, T, T]: the reward of each step, had its goal been what that or a later step achieved."""
    achieved = rows.observations[leaf][:, 1:].copy()
    achieved[rows.flags & TRUNCATED > 0] = finals[leaf]
    count, length = rows.flags.shape
    table, (steps, later) = np.zeros((count, length, length)), np.triu_indices(length)
    pairs = (achieved[:, x].reshape(-1, *achieved.shape[2:]) for x in (steps, later))
    table[:, steps, later] = rewards_for(function, *pairs).reshape(count, -1)
    return table


class GoalCheck:
    """Compares a reward for goals with the rewards that some steps really gave."""

    def __init__(self, group: EnvGroup, leaves: tuple[int, int]) -> None:
        self._group, self._leaves = group, leaves
        self._steps: list[tuple[np.ndarray, ...]] = []

    def note_step(self) -> None:
        group = self._group
        for row in np.flatnonzero(group.flags & (TERMINATED | FILLER) == 0).tolist():
            seen = group.finals.get(row) or [x[row].copy() for x in group.observations]
            self._steps.append((*(seen[leaf] for leaf in self._leaves), group.rewards[row]))

    def fault(self, name: str | None) -> str | None:
        """Why hindsight cannot use that function, or the environment's own."""
        if not (self._steps and (function := goal_reward(name, self._group))):
            return None
        achieved, desired, real = map(np.array, zip(*self._steps, strict=True))
        computed = rewards_for(function, achieved, desired)
        wrong = np.flatnonzero(~np.isclose(computed, real, 1e-3, 1e-4 * np.abs(real).max()))
        if len(wrong) <= _ROUNDED_SHARE * len(real):
            return None
        return (
            f"{name or 'compute_reward'} must agree with the environment's rewards, but in "
            f"{len(wrong)} of {len(real)} steps it did not: it gave {computed[wrong[0]]:g} for a "
            f"step that paid {real[wrong[0]]:g}. {_REMEDY}"
        )
