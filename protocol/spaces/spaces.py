"""All that the learner knows of an environment: its spaces, masks and agents."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .space import Space


@dataclass(frozen=True)
class Agent:
    name: str
    role: str
    policy: int
    """Its place in `Spaces.policies`."""


@dataclass(frozen=True)
class Spaces:
    """All that the learner knows of an environment."""

    observation: Space
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask over all the discrete choices."""
    stacked_frames: int = 0
    """If above 0, the observation is a stack of this many frames, which travel once each."""
    mask_leaves: tuple[int, ...] = ()
    """The leaves of the observation that make up the mask, if that is where it comes from."""
    follows_ale_spec: bool = False
    """Whether an ALE id's registration counts in full. Otherwise only its sticky actions do."""
    agents: tuple[Agent, ...] = ()
    """Those of a PettingZoo environment. The fields above then describe its first policy."""
    other_policies: tuple["Spaces", ...] = ()
    wrapped_ale_frames: int = 0
    """If above 0, an ALE game's wrappers sit between the usual preprocessing and a stack of this
    many frames. Runs of earlier releases gave their wrappers the plain game."""
    joins_lives: bool = False
    """Whether an agent's memory and value reach across its deaths. In runs of earlier releases,
    each life was learned as an episode."""
    wrappers_checked: bool = field(default=False, compare=False)
    """Whether the probe looked for wrappers that keep statistics. Earlier releases did not."""
    critic_leaves: tuple[int, ...] = ()
    """The leaves of the observation that only the critic reads."""
    team_state: Space | None = None
    """What PettingZoo's `state()` returns, if the critic reads that too."""
    identity: Space | None = None
    """If the policy is told which agent it plays: a Discrete of places in `agents`."""
    look_alike: bool = field(default=False, compare=False)
    """Whether two of the policy's agents saw the same after a reset."""

    def __post_init__(self) -> None:
        leaves = self.observation.leaves
        if not set(self.critic_leaves) < set(range(len(leaves))):
            raise ValueError("the critic's keys do not fit the observation")
        if self.identity and self.identity.kind != "discrete":
            raise ValueError("the agents' identity is malformed")
        if (
            not all(0 <= index < len(leaves) for index in self.mask_leaves)
            or min(self.stacked_frames, self.wrapped_ale_frames) < 0
        ):
            raise ValueError("the mask or the stack does not fit the observation")
        if self.agents and {x.policy for x in self.agents} != set(range(len(self.policies))):
            raise ValueError("the agents do not fit the policies")

    @property
    def policies(self) -> tuple["Spaces", ...]:
        return self, *self.other_policies

    @cached_property
    def leaves(self) -> list[Space]:
        """All that is recorded at a step: the observation's leaves, the state's, the identity."""
        parts = self.observation, self.team_state, self.identity
        return [leaf for part in parts if part for leaf in part.leaves]

    @cached_property
    def paths(self) -> list[str]:
        """A name for each of `leaves`."""
        state = self.team_state.paths("state") if self.team_state else []
        return [*self.observation.observation_paths, *state, *["agent"] * bool(self.identity)]

    @cached_property
    def policy_leaves(self) -> list[int]:
        """The places in `leaves` of those that the policy reads. The identity's is -1."""
        own = [i for i in range(len(self.observation.leaves)) if i not in self.critic_leaves]
        return own + [-1] * bool(self.identity)

    @cached_property
    def policy_observation(self) -> Space:
        """The observation without the keys that only the critic reads."""
        return self.observation.without(self.critic_leaves)

    @cached_property
    def goal_leaves(self) -> tuple[int, int] | None:
        """The places of `achieved_goal` and `desired_goal`, if one agent has both in one shape."""
        places = {path: i for i, path in enumerate(self.paths) if not self.leaves[i].feature}
        first, second = (places.get(f"observation.{x}_goal") for x in ("achieved", "desired"))
        if self.agents or first is None or second is None:
            return None
        return (first, second) if self.leaves[first].shape == self.leaves[second].shape else None

    @cached_property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(agent.role for agent in self.agents))

    @cached_property
    def sides(self) -> list[frozenset[int]]:
        """Who plays against whom, as places in `agents`: the roles, or one role's agents."""
        if len(self.roles) == 1:
            return [frozenset([index]) for index in range(len(self.agents))]
        return [
            frozenset(index for index, agent in enumerate(self.agents) if agent.role == role)
            for role in self.roles
        ]

    def holding(self, most: int) -> "Spaces":
        """The same, with room for that many entities in each sequence."""
        return replace(
            self,
            observation=self.observation.holding(most),
            team_state=self.team_state and self.team_state.holding(most),
            other_policies=tuple(x.holding(most) for x in self.other_policies),
        )

    @property
    def mask_apart(self) -> bool:
        """Whether a mask comes beside the observation."""
        return self.masked and not self.mask_leaves

    def observed_mask(self, leaves: Sequence[np.ndarray] | Mapping[int, np.ndarray]) -> np.ndarray:
        """The masks [N, options] within observations [N, ...]."""
        parts = self.mask_sizes.items()
        return np.hstack([leaves[i].reshape(len(leaves[i]), -1)[:, -n:] for i, n in parts]) != 0

    @cached_property
    def mask_sizes(self) -> dict[int, int]:
        """For each of `mask_leaves`, how many of its last numbers count. In a stack of frames,
        only the newest mask says what is legal."""
        sizes = {i: self.observation.leaves[i].size for i in self.mask_leaves}
        return {i: x * sum(self.choice_counts) // sum(sizes.values()) for i, x in sizes.items()}

    @cached_property
    def choice_counts(self) -> tuple[int, ...]:
        """The number of options in each discrete choice of an action."""
        return tuple(
            count
            for leaf in self.action.leaves
            for count in ((2,) * leaf.size if leaf.kind == "multibinary" else leaf.counts)
        )

    @cached_property
    def continuous_size(self) -> int:
        return sum(leaf.size for leaf in self.action.leaves if leaf.kind == "box")

    def ordered_like(self, other: "Spaces") -> "Spaces":
        """With the first policy's keys in the other's order. A flat mask fixes the action's."""
        action = self.action if self.masked else self.action.ordered_like(other.action)
        observation = self.observation.ordered_like(other.observation)
        return replace(self, observation=observation, action=action)

    def difference(self, other: "Spaces") -> str | None:
        """Say how `other` differs from these spaces."""
        if self.agents != other.agents:
            ours, theirs = ([agent.name for agent in x.agents] for x in (self, other))
            if ours == theirs:
                return "its agents share their policies in another way"
            return f"its agents are {_listed(theirs)}, not {_listed(ours)}"
        pairs = zip(self.policies, other.policies, strict=True)
        return next(filter(None, itertools.starmap(Spaces.policy_difference, pairs)), None)

    def policy_difference(self, other: "Spaces") -> str | None:
        """The same, for the first policy alone."""
        for name in "observation", "action":
            if getattr(self, name).holding(1) != getattr(other, name).holding(1):
                return f"its {name} space is {getattr(other, name)}, not {getattr(self, name)}"
        if self.mask_apart != other.mask_apart:
            return f"it has {'an' if other.mask_apart else 'no'} action mask"
        same = self.stacked_frames == other.stacked_frames
        return None if same else "its frames are stacked in another way"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + " and more" * (len(names) > 6) if names else "a single one"
