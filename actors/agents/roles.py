"""Which agents share a policy."""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ...config.resolved import EnvSettings
from ...protocol.spaces.masks import mask_places, with_observed_mask
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Agent, Spaces
from ...system.errors import ConfigError
from ..envs.describe import carried, describe_space
from ..envs.returned import copied_leaves, leaves_of
from ..envs.stacks import stacked_space
from .worlds import Sight

_MOST_POLICIES = 32
_MOST_TOLD_APART = 64  # In a larger crowd, each agent has too few steps to learn a part of its own.


def role_of(name: str) -> str:
    """An agent's name without its number."""
    return re.sub(r"[\s_-]*\d+$", "", name) or "agent"


def possible_agents(env: Any) -> Sequence[Hashable]:
    if not (agents := list(getattr(env, "possible_agents", ()))):
        raise ConfigError("The environment has no possible_agents. List there all who may appear.")
    return agents


def frame_space(env: Any, agent: Hashable, settings: EnvSettings) -> Space:
    """An agent's observation space, before any `frame_stack`."""
    space = env.observation_space(agent)
    return describe_space(space, "observation", max_entities=settings.max_entities)


def describe_agents(env: Any, settings: EnvSettings, sights: Sequence[Sight]) -> Spaces:
    """`sights` are those after a reset."""
    sharing = settings.policies
    mask_in_info = any(isinstance(x.info, Mapping) and "action_mask" in x.info for x in sights)
    policies: list[Spaces] = []
    founders: list[Agent] = []
    agents = []
    for key in possible_agents(env):
        name, role = str(key), role_of(str(key))
        action = describe_space(env.action_space(key), "action")
        spaces = Spaces(frame_space(env, key, settings), action)
        for known in policies:
            spaces = spaces.ordered_like(known)
        spaces = with_observed_mask(spaces)
        if mask_in_info and spaces.choice_counts and not spaces.masked:
            spaces = dataclasses.replace(spaces, masked=True)
        kin = [x for x in founders if sharing == "shared" or x.role == role]
        kin = [] if sharing == "by-agent" else kin
        policy = next((x.policy for x in kin if policies[x.policy] == spaces), len(policies))
        agents.append(Agent(name, role, policy))
        if policy < len(policies):
            continue
        if kin and sharing != "auto":
            raise ConfigError(
                f"policies is {sharing}, but {name} cannot share one with {kin[0].name}: "
                f"{policies[kin[0].policy].difference(spaces)}. Set policies to auto."
            )
        if policy == _MOST_POLICIES:
            raise ConfigError(
                f"The agents would need more than {_MOST_POLICIES} policies. Set policies to "
                "shared, or give those that are alike one name with a number, as in scout_0."
            )
        policies.append(spaces)
        founders.append(agents[-1])
    for policy, spaces in enumerate(policies):
        frame = _with_carriers(spaces.observation, env, settings, sights)
        places = [i for i, agent in enumerate(agents) if agent.policy == policy]
        names = {agents[i].name for i in places}
        policies[policy] = dataclasses.replace(
            spaces,
            observation=stacked_space(frame, settings.frame_stack or 1),
            identity=_identity(places),
            look_alike=_look_alike(frame, [x for x in sights if str(x.agent) in names]),
        )
        if spaces.mask_leaves:  # A stack of entities moves the leaves that follow it.
            masks = mask_places(policies[policy].observation)
            policies[policy] = dataclasses.replace(policies[policy], mask_leaves=masks)
    return dataclasses.replace(
        policies[0], agents=tuple(agents), joins_lives=True, other_policies=tuple(policies[1:])
    )


def _identity(places: Sequence[int]) -> Space | None:
    """What tells apart the agents of one policy, given their places among all the agents."""
    if not 1 < len(places) <= _MOST_TOLD_APART:
        return None
    return Space("discrete", (), "int64", (places[0],), counts=(places[-1] - places[0] + 1,))


def _look_alike(frame: Space, sights: Sequence[Sight]) -> bool:
    seen = [
        b"".join(leaf.tobytes() for leaf in copied_leaves(frame, sight.observation))
        for sight in sights
        if sight.observation is not None
    ]
    return len(set(seen)) < len(seen)


def _with_carriers(frame: Space, env: Any, settings: EnvSettings, sights: Sequence[Sight]) -> Space:
    """Any agent with the same observation space shows which types it really holds."""
    seen = [
        leaves_of(frame, sight.observation)
        for sight in sights
        if sight.observation is not None
        and frame_space(env, sight.agent, settings).ordered_like(frame) == frame
    ]
    return carried(frame, seen)
