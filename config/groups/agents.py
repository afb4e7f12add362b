"""The settings for several agents."""

import functools
from dataclasses import dataclass
from typing import Literal

from ..setting import setting

_setting = functools.partial(setting, "agents")


@dataclass(frozen=True, kw_only=True)
class AgentFields:
    policies: Literal["auto", "shared", "by-role", "by-agent"] = _setting(
        "which agents share a policy", "auto"
    )
    """A role is an agent's name without its number. Up to 32 policies train in the one learner,
    each on its own rows of every batch.

    - `auto`: agents with the same role and the same spaces.
    - `by-role`: all agents of a role. Unequal spaces within a role are refused.
    - `shared`: all agents. Unequal spaces are refused.
    - `by-agent`: none, so each agent has its own.

    A policy that 2 to 64 agents share is told which of them it plays. If two of them see the same
    after the first reset, they start with different preferences. Otherwise all start alike, and
    differ only as far as that pays.
    """
    self_play: bool = _setting("also play against earlier versions, and rate them", False)
    """40% of the games are against the policy itself, 35% against a frozen snapshot, and 25%
    against a random legal player. Only the policy's own moves are trained on and counted.

    A snapshot is taken every 8 batches, or whenever the run has grown by a tenth if that is longer.
    Twelve are kept, spread over the run, and survive a resumption. A host gets each once, and at
    most one with each version of the weights. Evaluations during training play against the random
    player.

    It cannot be combined with `deterministic`, `eval_env_kwargs` or `opponent`. See
    docs/agents.md#self-play.
    """
    opponent: str | None = _setting("train against this module:callable, or against random", None)
    """The function plays in every game. The policy takes one side at random and the function all
    the others, so it must be able to play each. Returns are then the policy's alone, and
    evaluations during training meet the same opponent. It is tried for about 2,000 steps before
    training, and by `pronk check`. Remote pools need its module, and `--allow` for it.
    """
