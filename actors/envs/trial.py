"""Trying an environment with random actions. This runs in the probe's process."""

import signal
import time
import traceback
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from ...protocol.config.resolved import EnvSettings
from ...protocol.errors import ConfigError, RunError
from ...protocol.system.child import as_child
from ...protocol.system.machine import queued_seconds
from ...protocol.wire.unroll import FILLER, RESET
from .atari import AtariGroup
from .choice import open_group
from .group import INVALID, EnvGroup
from .gym import GymGroup
from .make import check_stored, find_env, takes
from .probe import EnvFacts, ProbeOrders, Trial
from .vector import VectorGroup

_QUICK_STEPS = 300


def examine(orders: ProbeOrders, send: Callable[[object], None]) -> None:
    """Send the environment's facts, and then its trial."""
    settings, seconds, thorough = orders.settings, orders.seconds, orders.thorough
    if orders.trust:
        check_stored(settings, orders.trust)
    source = find_env(settings.env)
    group = open_group(settings, 1, orders.seed, expected=orders.expected)
    try:
        resizable = callable(source) and takes(source, "num_envs")
        resizable = resizable and "num_envs" not in settings.env_kwargs
        fixed = group.size if isinstance(group, VectorGroup) and not resizable else None
        env = group.envs[0] if isinstance(group, GymGroup) else None
        kinds = type(getattr(env, "unwrapped", env)).__mro__
        mujoco = any(kind.__name__ == "MujocoEnv" for kind in kinds)
        send(EnvFacts(group.spaces, isinstance(group, AtariGroup), mujoco, fixed))
        trial = _try_steps(settings, group, seconds, thorough)
        if env is not None and not trial.problems:
            trial.remarks.extend(_space_remarks(env, group))
        if thorough:  # In training, the actors tell of these.
            trial.remarks.extend(group.notices.values())
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        group.close()
    if thorough and not trial.problems and not _obeys_seed(settings):
        trial.remarks.append(
            "Two copies with one seed and the same actions behaved differently, so runs cannot "
            "be repeated. Call super().reset(seed=seed), and draw from self.np_random."
        )
    send(trial)


def random_actions(group: EnvGroup, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    counts = group.spaces.choice_counts
    scores = rng.random((group.size, sum(counts))) + (0 if group.masks is None else group.masks)
    choices = [part.argmax(1) for part in np.split(scores, np.cumsum(counts, dtype=int), 1)[:-1]]
    discrete = np.array(choices, np.int64).reshape(len(counts), group.size).T
    return discrete, rng.uniform(-1, 1, (group.size, group.spaces.continuous_size))


def _try_steps(settings: EnvSettings, group: EnvGroup, seconds: float, thorough: bool) -> Trial:
    rng, problems, remarks = np.random.default_rng(0), [], []
    steps = episodes = invalid = 0
    wall = cpu = largest = 0.0
    deadline, queued = time.monotonic() + seconds, queued_seconds()
    try:
        while not steps or (time.monotonic() < deadline and (thorough or steps < _QUICK_STEPS)):
            actions = random_actions(group, rng)
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            try:
                group.step(*actions)
            finally:
                wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
            steps += group.size
            episodes += int(np.count_nonzero(group.flags & (RESET | FILLER | INVALID) == RESET))
            invalid += int(np.count_nonzero(group.flags & INVALID))
            largest = max(largest, float(np.abs(group.rewards).max()))
    except ConfigError:
        raise
    except Exception:
        problems.append(f"{traceback.format_exc()}A step raised the error above.")
    wall = max(cpu, wall - (queued_seconds() - queued))
    if invalid:
        problems.append(
            f"{invalid} of {steps} steps gave a NaN or infinite reward or observation. "
            "Training drops each unroll that holds one."
        )
    if thorough:
        remarks += _reward_remarks(largest, steps)
        if not episodes:
            remarks.append(
                f"No episode ended in {steps:,} steps. If none ever does, training works but "
                "shows no return; the wrapper TimeLimit(max_episode_steps=1000) would give one."
            )
        remarks += [
            f"info never held a number under {key!r}, which log_info asks for."
            for key in settings.log_info
            if not group.info.get(key)
        ]
    return Trial(steps, wall / max(steps, 1), cpu / max(steps, 1), episodes, problems, remarks)


def _reward_remarks(largest: float, steps: int) -> list[str]:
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


def _space_remarks(env: Any, group: EnvGroup) -> list[str]:
    """Look at the observations of the last state and of a few resets."""
    space = group.spaces.observation
    declared = space.flatten(env.observation_space)
    seen = [[array[0] for array in group.observations]]
    seen += [space.flatten(env.reset()[0])]
    remarks = []
    for index, (path, leaf) in enumerate(zip(space.paths("observation"), declared, strict=True)):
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


def _obeys_seed(settings: EnvSettings) -> bool:
    histories = []
    for _ in range(2):
        group, rng = open_group(settings, 1, 1), np.random.default_rng(0)
        history, deadline = [], time.monotonic() + 0.5
        try:
            while len(history) < 50 and (not history or time.monotonic() < deadline):
                history.append([array.tobytes() for array in (*group.observations, group.rewards)])
                group.step(*random_actions(group, rng))
        finally:
            group.close()
        histories.append(history)
    return all(first == second for first, second in zip(*histories, strict=False))


if __name__ == "__main__":
    with as_child("pronk-probe") as (parent, orders):
        try:
            examine(orders, parent.send)
        except ConfigError as error:
            parent.send(error)
        except Exception:
            said = f"{traceback.format_exc()}{orders.settings.env} raised the error above. Fix it."
            parent.send(RunError(said))
