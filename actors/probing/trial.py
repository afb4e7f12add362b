"""Trying an environment with random actions. This runs in the probe's process."""

import dataclasses
import functools
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...config.resolved import EnvSettings
from ...config.setting import SOCKET
from ...protocol.spaces.structure import key_of
from ...system.child import see_gpu
from ...system.errors import ConfigError, RunError
from ...system.machine import queued_seconds
from ..agents.seats import SeatGroup
from ..dialling.port import port_of
from ..envs.atari import AtariGroup, is_ale_game
from ..envs.group import Departed, EnvGroup, with_policies
from ..envs.gym import GymGroup
from ..envs.make import check_stored, find_env, keep_for_later, takes
from ..envs.pools import PREFIX
from ..envs.returned import Outgrown
from ..envs.tasks import TaskGroup
from ..envs.vector import VectorGroup
from ..envs.wrapped_atari import WrappedAtariGroup
from ..goals import GoalCheck, goal_reward
from ..groups import open_group
from .play import RandomPlay, obeys_seed
from .probe import QUICK_STEPS, EnvFacts, ProbeOrders, Trial
from .remarks import reward_remarks, space_remarks, varying_duration
from .statistics import Tapes, known_keeper

_MOST_REVISIONS = _STARTS = 8
_SLOW_BUILD_SECONDS = 5.0  # Becoming an actor costs an import of torch, which a fork is spared.
_CROWD_ROWS = 16  # The most rows in an unroll, if the first simulator has no more agents than that.


def examine(orders: ProbeOrders, send: Callable[[object], None]) -> EnvFacts:
    """Send the environment's facts, and then its trial."""
    settings, seconds, thorough = orders.settings, orders.seconds, orders.thorough
    if orders.trust:
        check_stored(settings, orders.trust)
    dialled = settings.env.startswith(SOCKET)
    if dialled:
        port_of(settings.env).tell = send
    see_gpu(settings.device)
    own = not dialled and len(settings.tasks) == 1 and _is_users_own(settings)
    opened = functools.partial(
        open_group, settings, orders.size if own else 1, orders.seed, one_copy=True
    )
    began = time.monotonic() - queued_seconds()
    group = opened(expected=orders.expected)
    try:
        facts, new_run = _facts(settings, group), orders.expected is None
        vector = isinstance(group, VectorGroup)
        slow = time.monotonic() - queued_seconds() - began > _SLOW_BUILD_SECONDS
        reasons = {"never": False, "if slow": slow, "if a vector": slow or vector, "always": True}
        facts.stands_by = (own and reasons[orders.stand_by]) or (
            dialled and orders.stand_by != "never"
        )
        facts.one_actor_a_host = dialled or settings.device != "cpu" or (facts.stands_by and vector)
        if dialled or (facts.stands_by and vector):
            facts.fixed_size = max(group.size, _CROWD_ROWS * dialled)
        if new_run:
            _refuse_statistics(known_keeper(_first_members(group)), settings)
            facts.spaces = dataclasses.replace(facts.spaces, wrappers_checked=True)
            facts.choose_from = _masked_sequence(group) if isinstance(group, GymGroup) else ()
        notices = dict(group.notices)
        if dialled:  # From here on, the channel carries the trial, and perhaps an actor's words.
            port_of(settings.env).tell = lambda _: None
        send(facts)
        if dialled and not thorough:  # A step would spoil the episode that training starts with.
            send(Trial(spaces=facts.spaces))
            return facts
        revisions = 0
        while True:
            tapes = Tapes(_first_members(group) if new_run else ())
            try:
                trial = _try_steps(settings, group, seconds, thorough)
                break
            except Outgrown as surprise:
                if (revisions := revisions + 1) > _MOST_REVISIONS:
                    raise
                facts.spaces = with_policies([*map(surprise.revise, facts.spaces.policies)])
                if own:
                    keep_for_later(settings.env, group.members[0])
                group.close()
                group = opened(expected=facts.spaces)
        _refuse_statistics(tapes.keeper(), settings)
        for part in _parts(group):
            if isinstance(part, GymGroup) and not (trial.problems or dialled):
                trial.remarks.extend(space_remarks(part.envs[0], part))
        if thorough:  # In training, the actors report these notices themselves.
            trial.remarks.extend((notices | group.notices).values())
        elif "atari" in notices:  # Only the probe knows why the game is played in this way.
            trial.remarks.append(notices["atari"])
        if own and facts.stands_by and not trial.problems:
            keep_for_later(settings.env, group.members[0])
    finally:
        handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        group.close()
        signal.signal(signal.SIGTERM, handler)
    if thorough and not (trial.problems or dialled or slow or obeys_seed(settings, facts.spaces)):
        trial.remarks.append(
            "Two copies with one seed and the same actions behaved differently, so runs cannot "
            "be repeated. Call super().reset(seed=seed), and draw from self.np_random."
        )
    send(dataclasses.replace(trial, spaces=facts.spaces))
    return facts


def _is_users_own(settings: EnvSettings) -> bool:
    source = find_env(settings.env, settings.env_kwargs)
    return not (settings.env.startswith(PREFIX) or is_ale_game(source))


def _parts(group: EnvGroup | SeatGroup) -> Sequence[EnvGroup | SeatGroup]:
    return group.parts if isinstance(group, TaskGroup) else [group]


def _first_members(group: EnvGroup | SeatGroup) -> list[Any]:
    return [part.members[0] for part in _parts(group)]


def _refuse_statistics(wrapper: str | None, settings: EnvSettings) -> None:
    if wrapper:
        raise ConfigError(
            f"The wrapper {wrapper} of {settings.env} keeps running statistics. Each copy would "
            "have its own, and they would start afresh in evaluation and be missing from an "
            "export. Remove it: pronk normalises observations and values itself, and saves the "
            "statistics with the policy. A wrapper whose statistics are frozen is fine."
        )


def _facts(settings: EnvSettings, group: EnvGroup | SeatGroup) -> EnvFacts:
    parts = _parts(group)
    fixed = any(
        isinstance(part, VectorGroup) and not _is_resizable(task, settings)
        for task, part in zip(settings.tasks, parts, strict=True)
    )
    return EnvFacts(
        group.spaces,
        atari=isinstance(parts[0], AtariGroup | WrappedAtariGroup),
        fixed_size=group.size if fixed else None,
        seats=group.seats_each if isinstance(group, SeatGroup) else 0,
        rewards_goals=isinstance(group, EnvGroup)
        and bool(group.spaces.goal_leaves and goal_reward(settings.goal_reward, group)),
    )


def _masked_sequence(group: GymGroup) -> tuple[str, ...]:
    """Look at a few starts, for a sequence whose last thing is the last legal option at several
    lengths, and beyond which no option is ever legal."""
    spaces, leaves = group.spaces, group.spaces.observation.leaves
    places = [i for i in spaces.policy_leaves if leaves[i].feature and leaves[i].reads != "edges"]
    if not (places and spaces.masked and len(spaces.choice_counts) == 1):
        return ()
    lengths, reaches = [], []
    for _ in range(_STARTS):
        lengths.append([group.observations[i][0, :, -1].sum() for i in places])
        reaches.append(np.flatnonzero(np.append(True, np.asarray(group.masks)))[-1])
        group.restart()
    found = [
        key_of(spaces.paths[place])
        for place, own in zip(places, np.array(lengths).T, strict=True)
        if (own >= reaches).all() and len(set(own[own == reaches])) > 1
    ]
    return tuple(found) if len(found) == 1 else ()


def _is_resizable(task: str, settings: EnvSettings) -> bool:
    source = None if task.startswith(SOCKET) else find_env(task)
    return callable(source) and takes(source, "num_envs") and "num_envs" not in settings.env_kwargs


def _try_steps(
    settings: EnvSettings, group: EnvGroup | SeatGroup, seconds: float, thorough: bool
) -> Trial:
    """A quick trial ends after a few hundred steps, or sooner if they take `seconds`."""
    play, problems, remarks = RandomPlay(group), [], []
    goals = group.spaces.goal_leaves
    goal_check = GoalCheck(group, goals) if goals and isinstance(group, EnvGroup) else None
    wall = cpu = 0.0
    start, queued = time.monotonic(), queued_seconds()

    def goes_on() -> bool:
        return time.monotonic() - start < seconds and (thorough or play.steps < QUICK_STEPS)

    try:
        while not wall or goes_on():
            actions = play.choose()
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            try:
                group.step(*actions)
            finally:
                wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
            play.note_step()
            if goal_check and play.steps <= QUICK_STEPS:
                goal_check.note_step()
    except ConfigError:
        raise
    except Departed as gone:
        problems.append(str(gone))
    except Exception:
        problems.append(f"{traceback.format_exc()}A step raised the error above.")
    wall = max(cpu, wall - (queued_seconds() - queued))
    steps, episodes, invalid = play.steps, play.episodes, play.invalid_steps
    if invalid:
        problems.append(
            f"{invalid} of {steps} steps gave a NaN or infinite reward or observation. "
            "In training, its last finite numbers stand in."
        )
    logged = {settings.info.asked_as(key) for key in group.info.take()}
    missing = tuple(key for key in settings.info.measured if episodes and key not in logged)
    if thorough:
        remarks += reward_remarks(play.largest_reward, steps)
        if not settings.info.duration and (key := varying_duration(group)):
            remarks.append(
                f"info[{key!r}] varies. If it says how long a step took, add --durations {key}, "
                "or long steps will be discounted too little."
            )
        if not (episodes or problems):
            remarks.append(
                f"No episode ended in {steps:,} steps. If none ever does, training works but "
                "shows no return; the wrapper TimeLimit(max_episode_steps=1000) would give one."
            )
        remarks += [
            f"info never held a number under {key!r}, which log_info asks for."
            for key in settings.info.logged
            if key not in logged
        ]
    try:
        goal_fault = goal_check and goal_check.fault(settings.goal_reward)
    except ConfigError as error:
        goal_fault = str(error)
    seconds_each = wall / max(steps, 1), cpu / max(steps, 1)
    findings = episodes, problems, remarks, play.game()
    return Trial(steps, *seconds_each, *findings, goal_fault=goal_fault, missing_keys=missing)


def examined(orders: ProbeOrders, send: Callable[[object], None]) -> EnvFacts | None:
    """As `examine`, but an error is sent too."""
    try:
        return examine(orders, send)
    except ConfigError as error:
        send(error)
    except Exception:
        said = f"{traceback.format_exc()}{orders.settings.env} raised the error above. Fix it."
        send(RunError(said))
