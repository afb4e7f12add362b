"""What the rest of pronk may ask of an algorithm before one is built.

This does not import torch, so that bad settings are refused quickly.
"""

from typing import Literal, NamedTuple

from ...config.algorithms.a2c import A2C
from ...config.algorithms.ppo import OWN, PPO
from ...config.algorithms.recipe import Recipe
from ...config.algorithms.textbook import TEXTBOOK_IMPALA, TEXTBOOK_PPO
from ...config.resolved import Settings
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError


class Reuse(NamedTuple):
    """A setting that says how often a step is trained on, with half of its present value."""

    name: str
    halved: float
    cost: float
    """The share of an update's cost that is left then."""


def may_fit_horizon(settings: Settings, spaces: Spaces) -> bool:
    """Only a vector of numbers is searched for a clock. A memory can count, and so is one."""
    plain = settings.memory == "none" and len(settings.tasks) == 1 and not settings.durations
    leaves = spaces.observation.leaves
    vectors = all(
        x.kind == "box" and not (x.feature or x.image_axes or x.reads == "text") for x in leaves
    )
    return (
        plain and vectors and settings.normalise_observations and settings.network != "structured"
    )


class Needs:
    """Those of an algorithm that makes some passes over each batch."""

    recipe: Recipe = OWN
    long_replay = False
    """Whether it takes many small steps on a long replay, as `samples_per_step` says."""
    tunes_entropy = False
    """Whether it steers the policy's entropy itself, so that a low one is no fault."""
    in_one_step = False
    """Whether it takes a whole batch in one gradient step."""
    values: Literal["normalised", "own units", "own critics"] = "normalised"
    """Where it keeps the values that a lesson must fit."""

    def suited(self, settings: Settings, spaces: Spaces) -> Settings:
        """The settings with the parts that it needs. What it cannot do is refused."""
        if settings.schedule == "kl" and not self.recipe.reports_kl:
            raise ConfigError(
                f"schedule is kl, but algo {settings.algo} has no KL to follow. "
                "Use constant or linear."
            )
        return settings

    def own_parameters(self, settings: Settings, spaces: Spaces) -> int:
        """About how many it will have beside the model's, for the estimate of memory."""
        return 0

    def reuse(self, settings: Settings) -> Reuse | None:
        if (epochs := settings.hurried_epochs) > 1:  # The pass for the targets costs 0.4 of one.
            return Reuse("epochs", epochs // 2, (epochs // 2 + 0.4) / (epochs + 0.4))
        half = settings.replay // 2
        return (
            Reuse("replay", half, (half + 1) / (settings.replay + 1)) if settings.replay else None
        )

    def use_for_idle_time(self, settings: Settings, *, sac_would_serve: bool) -> str:
        """Advice to use each step more often. That saves steps, but does not raise the speed."""
        return ""


class PpoNeeds(Needs):
    recipe = PPO

    def use_for_idle_time(self, settings: Settings, *, sac_would_serve: bool) -> str:
        return "--algo sac would use that time to learn from far fewer steps." * sac_would_serve


class A2cNeeds(Needs):
    recipe, in_one_step = A2C, True


class TextbookPpoNeeds(Needs):
    recipe, values = TEXTBOOK_PPO, "own units"


class TextbookImpalaNeeds(Needs):
    recipe, in_one_step, values = TEXTBOOK_IMPALA, True, "own units"
