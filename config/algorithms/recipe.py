"""What an algorithm makes of the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OF_A_LONG_REPLAY = frozenset({"samples_per_step", "recency", "replay_steps", "hindsight"})


@dataclass(frozen=True)
class Recipe:
    ignored: frozenset[str] = frozenset()
    """The settings that have no effect on it."""
    for_vectors: Mapping[str, Any] = field(default_factory=dict)
    for_images: Mapping[str, Any] = field(default_factory=dict)
    for_goals: Mapping[str, Any] = field(default_factory=dict)
    """These take the place of a preset's values."""
    reports_kl: bool = True
    """Whether the schedule `kl` has anything to follow."""
    sizes_follow_width: bool = True
    """Whether more environments change its unrolls and minibatches, or only its batches."""
    image_recipe: bool = True
    """Whether it starts from the presets `image` and `atari`, or else from plain sizes and CNNs."""
