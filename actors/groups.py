"""Choosing the kind of group for an environment."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ..config.resolved import EnvSettings
from ..config.setting import SOCKET
from ..protocol.spaces.critic import with_critic_keys
from ..protocol.spaces.spaces import Spaces
from ..protocol.wire.messages import Call
from ..system.child import see_gpu
from ..system.errors import ConfigError
from .agents.seats import SeatGroup
from .dialling.port import port_of
from .envs.atari import AtariGroup, is_ale_game, why_not_preprocessed
from .envs.calls import call_env
from .envs.group import Beat, Departed, EnvGroup, Misfit, env_seeds
from .envs.gym import GymGroup
from .envs.make import find_env, has_agents, make_env, vector_twin
from .envs.tasks import TaskGroup
from .envs.vector import VectorGroup, vector_seed
from .envs.wrapped_atari import WrappedAtariGroup, why_wrappers_need_the_plain_game

_ALE_ACTIONS = 18
log = logging.getLogger("pronk")


class _Orders(NamedTuple):
    expected: Spaces | None
    beat: Beat
    render: bool
    repeatable: bool
    calls: Sequence[Call]
    one_of_several: bool
    ignore_late_mask: bool
    one_copy: bool
    simulator: Any = None


def open_group(
    settings: EnvSettings,
    size: int,
    seed: int,
    *,
    expected: Spaces | None = None,
    beat: Beat = lambda: None,
    render: bool = False,
    repeatable: bool = True,
    calls: Sequence[Call] = (),
    ignore_late_mask: bool = False,
    one_copy: bool = False,
    simulator: Any = None,
) -> EnvGroup | SeatGroup:
    """Build and reset `size` environments; a vector environment may have a size of its own.

    `beat` is called whenever one of them shows life. With `expected`, the group keeps to the axes,
    masks and preprocessing recorded there.
    Unless they are to be `repeatable`, an id's own vector implementation may stand in for single
    environments.
    A step that brings a mask which the spaces lack raises, unless it is to `ignore_late_mask`.
    With `one_copy`, only a vector environment or an ALE game gets the `size`.
    Of simulators that dial in, it is the `simulator` given, or else the first that fits.
    """
    if settings.critic_only and settings.shared_critic:
        raise ConfigError(
            "critic_only is set, but critic is shared, so the policy would read those keys too. "
            "Leave critic out."
        )
    expected = expected and expected.holding(settings.max_entities)
    several = len(settings.tasks) > 1
    orders = _Orders(expected, beat, render, repeatable, calls, several, ignore_late_mask, one_copy)
    see_gpu(settings.device)
    if settings.env.startswith(SOCKET):
        return _open_dialled(settings, seed, orders, simulator)
    if not several:
        return _open_task(settings, size, seed, orders)
    parts, each = [], max(1, size // len(settings.tasks))
    with contextlib.ExitStack() as undo:
        for task, own_seed in zip(
            settings.tasks, env_seeds(seed, len(settings.tasks)).tolist(), strict=True
        ):
            task_settings = dataclasses.replace(settings, tasks=(task,))
            part = _open_task(task_settings, each, own_seed, orders)
            # The tasks share arrays, so their keys must come in one order.
            if parts and (ordered := part.spaces.ordered_like(parts[0].spaces)) != part.spaces:
                part.close()
                masks = parts[0].spaces.mask_leaves if ordered.mask_leaves else ()
                alike = orders._replace(expected=dataclasses.replace(ordered, mask_leaves=masks))
                part = _open_task(task_settings, each, own_seed, alike)
            undo.callback(part.close)
            if isinstance(part, SeatGroup):
                raise ConfigError(
                    f"{task} has several agents, so it cannot be a task. Train it alone."
                )
            parts.append(part)
        group = TaskGroup(settings.tasks, parts)
        group.stands_in = any(part.stands_in for part in parts)
        undo.pop_all()
    return group


def _open_dialled(
    settings: EnvSettings, seed: int, orders: _Orders, given: Any
) -> EnvGroup | SeatGroup:
    while True:
        env = given or port_of(settings.env).held()
        try:
            group = _build(settings, 1, seed, orders._replace(simulator=env))
            assert isinstance(group, EnvGroup)
            group.can_cut = False  # The protocol has no reset within an episode.
            return group
        except Misfit as difference:
            gone = env.link.end(f"This simulator does not fit the policy: {difference}.")
        except ConfigError as error:
            gone = env.link.end(str(error))
            if orders.expected is None:  # No simulator has worked yet, so a setting may be wrong.
                raise
        except Departed as error:
            gone = error
        if given:
            raise gone
        log.warning("A simulator has left, so pronk waits for another. %s", gone)


def _open_task(
    settings: EnvSettings, size: int, seed: int, orders: _Orders
) -> EnvGroup | SeatGroup:
    try:
        return _build(settings, size, seed, orders)
    except Misfit as difference:
        raise ConfigError(
            f"{settings.env} does not fit the policy that is to act in it: {difference}. "
            "Use the same version of the environment as the learner or the stored run."
        ) from None


def _build(settings: EnvSettings, size: int, seed: int, orders: _Orders) -> EnvGroup | SeatGroup:
    expected, beat, simulator = orders.expected, orders.beat, orders.simulator
    source = (lambda: simulator) if simulator else find_env(settings.env, settings.env_kwargs)
    has_all_actions = expected and expected.choice_counts == (_ALE_ACTIONS,)
    if is_ale_game(source) and (orders.one_of_several or has_all_actions):
        kwargs = settings.env_kwargs | {"full_action_space": True}
        settings = dataclasses.replace(settings, env_kwargs=kwargs)
    route, plain = _ale_route(settings, source, expected) if is_ale_game(source) else ("", None)
    copies = 1 if orders.one_copy else size
    if is_ale_game(source) and route == "wrapped":
        group = WrappedAtariGroup(settings, source, copies, seed, beat, expected, orders.calls)
    elif is_ale_game(source) and route == "native":
        group = AtariGroup(settings, source, size, seed, beat, expected=expected)
        for call in orders.calls:
            call_env(group.env, call)
    else:
        make = functools.partial(
            make_env,
            settings,
            source,
            size,
            seed=vector_seed(seed),
            render=orders.render,
            calls=orders.calls,
        )
        twin = None if orders.repeatable or orders.calls else vector_twin(settings, source, size)
        if isinstance(first := twin or make(), VectorEnv):
            group = VectorGroup(first, seed, settings, beat, expected)
            group.stands_in = twin is not None
        elif has_agents(first):
            group = SeatGroup(first, make, copies, seed, settings, beat, expected)
        else:
            group = GymGroup(
                first, make, copies, seed, settings.info, beat, expected, settings.max_entities
            )
    group.ignores_late_mask = orders.ignore_late_mask
    if settings.critic_only and expected is None:
        try:
            group.spaces = with_critic_keys(group.spaces, settings.critic_only)
        except ConfigError:
            group.close()
            raise
    if plain and "obs_type" not in plain:
        group.notices["atari"] = (
            f"{settings.env} gets none of the usual Atari preprocessing (a frame skip of 4, grey "
            f"84x84 frames, a stack of 4), because {plain}. Add what you need as wrappers."
        )
    if "action_mask" in group.spaces.observation.keys and not group.spaces.masked:
        group.notices["mask"] = (
            "The observation's action_mask is not used as a mask. For that, a new run needs it to "
            f"have one entry for each of the {sum(group.spaces.choice_counts)} discrete options."
        )
    return group


def _ale_route(
    settings: EnvSettings, spec: EnvSpec, expected: Spaces | None
) -> tuple[Literal["native", "wrapped", "plain"], str | None]:
    """How an ALE game is played, and for a new run on the plain game, why."""
    follows_spec = expected is None or expected.follows_ale_spec
    wrapped = settings.wrappers or (spec.additional_wrappers and follows_spec)
    if expected:
        if expected.stacked_frames and not wrapped:
            return "native", None
        return (
            "wrapped" if expected.stacked_frames or expected.wrapped_ale_frames else "plain",
            None,
        )
    why = why_not_preprocessed(settings, spec)
    if wrapped and not why:
        why = why_wrappers_need_the_plain_game(settings, spec)
    return "plain" if why else "wrapped" if wrapped else "native", why
