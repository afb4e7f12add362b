"""What is recorded for a seat: its observation, the team's state and which agent it is.

The state is PettingZoo's `state()`, which the critic reads as in MAPPO (Yu et al. 2022).
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...config.resolved import EnvSettings
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import TERMINATED, is_sound
from ..envs.describe import carried, describe_space
from ..envs.group import with_policies
from ..envs.returned import copied_leaves, leaves_of
from ..envs.stacks import FrameStack
from .roles import frame_space, possible_agents
from .worlds import Sight

_MOST_NUMBERS = 4096  # Every agent's every step carries the state, so a picture is left out.


def with_team_state(spaces: Spaces, env: Any, settings: EnvSettings) -> Spaces:
    """Give the critics the state of an environment that has been reset, if it has a usable one."""
    if settings.shared_critic:
        return spaces
    try:
        state = env.state()
        if isinstance(state, dict | tuple) and hasattr(env, "state_space"):
            most = settings.max_entities
            space = describe_space(env.state_space, "observation", max_entities=most)
        else:  # Many environments declare no `state_space`, or a wrong one.
            array = np.asarray(state)
            space = Space("box", array.shape, str(array.dtype))
        space = carried(space, [leaves_of(space, state)])
    except Exception:  # The method is optional, and fails in many ways where it was not written.
        return spaces
    if sum(leaf.size for leaf in space.leaves) > _MOST_NUMBERS:
        return spaces
    # A state that holds whole numbers after a reset may hold fractions later.
    space = space.with_leaves(
        dataclasses.replace(x, carried_as="float64") if x.carried_as == "int64" else x
        for x in space.leaves
    )
    return with_policies([dataclasses.replace(x, team_state=space) for x in spaces.policies])


class Views:
    """Turns the observations of a group's agents into their policies' `Spaces.leaves`."""

    def __init__(
        self, envs: Sequence[Any], spaces: Spaces, settings: EnvSettings, notices: dict[str, str]
    ) -> None:
        self._envs, self._spaces, self._notices = envs, spaces, notices
        parts = spaces.team_state.leaves if spaces.team_state else []
        self._states = [[np.zeros(x.shape, x.stored_dtype) for x in parts] for _ in envs]
        self._stacks: dict[int, FrameStack] = {}
        depth = settings.frame_stack or 1
        for key, agent in zip(possible_agents(envs[0]), spaces.agents, strict=True):
            if depth > 1 and agent.policy not in self._stacks:
                stacked = spaces.policies[agent.policy].observation
                self._stacks[agent.policy] = FrameStack(
                    frame_space(envs[0], key, settings), stacked, depth
                )

    def look(self, world: int, sights: Sequence[Sight]) -> None:
        """Read a world's state after a step. Where that fails, the one before stands in."""
        space = self._spaces.team_state
        if space is None or all(x.flags & TERMINATED or x.busy for x in sights):
            return
        try:
            state = copied_leaves(space, self._envs[world].state())
            if not all(map(is_sound, state)):
                raise ValueError("it holds a number that is not finite")
            self._states[world] = state
        except Exception as error:
            if not all(x.flags for x in sights):  # Many have no state once their game is over.
                self._notices["state"] = (
                    f"state() failed during a game ({error!r:.200}), so the critic read the state "
                    "before. Have it return finite numbers of one shape at every step."
                )

    def leaves(
        self, world: int, agent: int, observation: Any, before: list[np.ndarray] | None
    ) -> list[np.ndarray]:
        """`before` is this method's last result for the seat in the same game."""
        policy = self._spaces.agents[agent].policy
        spaces = self._spaces.policies[policy]
        if stack := self._stacks.get(policy):
            own = stack.pushed(before, leaves_of(stack.frame, observation))
        else:
            own = copied_leaves(spaces.observation, observation)
        return own + self._states[world] + [np.array(agent, np.int64)] * bool(spaces.identity)
