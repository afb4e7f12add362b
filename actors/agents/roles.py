"""Which agents share a policy."""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ...protocol.spaces.masks import with_observed_mask
from ...protocol.spaces.space import Agent, Spaces
from ...system.errors import ConfigError
from ..envs.describe import carried, describe_space
from ..envs.group import leaves_of
from .worlds import Sight

_MOST_POLICIES = 32


def role_of(name: str) -> str:
    """An agent's name without its number."""
    return re.sub(r"[\s_-]*\d+$", "", name) or "agent"


def possible_agents(env: Any) -> Sequence[Hashable]:
    if not (agents := list(getattr(env, "possible_agents", ()))):
        raise ConfigError("The environment has no possible_agents. List there all who may appear.")
    return agents


def describe_agents(env: Any, sharing: str, sights: Sequence[Sight]) -> Spaces:
    """`sharing` is the setting `policies`, and `sights` are those after a reset."""
    mask_in_info = any(isinstance(x.info, Mapping) and "action_mask" in x.info for x in sights)
    policies: list[Spaces] = []
    founders: list[Agent] = []
    agents = []
    for key in possible_agents(env):
        name, role = str(key), role_of(str(key))
        spaces = Spaces(
            describe_space(env.observation_space(key), "observation"),
            describe_space(env.action_space(key), "action"),
        )
        spaces = with_observed_mask(spaces)
        if mask_in_info and spaces.choice_counts and not spaces.masked:
            spaces = dataclasses.replace(spaces, masked=True)
        kin = [x for x in founders if sharing == "shared" or x.role == role]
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
    policies = [_with_carriers(spaces, env, sights) for spaces in policies]
    return dataclasses.replace(
        policies[0], agents=tuple(agents), joins_lives=True, other_policies=tuple(policies[1:])
    )


def _with_carriers(spaces: Spaces, env: Any, sights: Sequence[Sight]) -> Spaces:
    """Any agent with the same observation space shows which types it really holds."""
    seen = [
        leaves_of(spaces.observation, sight.observation)
        for sight in sights
        if sight.observation is not None
        and describe_space(env.observation_space(sight.agent), "observation") == spaces.observation
    ]
    return dataclasses.replace(spaces, observation=carried(spaces.observation, seen))
