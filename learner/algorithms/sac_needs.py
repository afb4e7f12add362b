"""What SAC, and any algorithm with a long replay, needs of the spaces and the settings."""

import dataclasses
import itertools
from collections.abc import Iterator

from ...config.algorithms.sac import SAC
from ...config.resolved import Settings
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError
from .needs import Needs, Reuse

BINS = 51
"""Of the histogram that each of SAC's critics predicts."""


class ReplayNeeds(Needs):
    recipe, long_replay, values = SAC, True, "own critics"

    def suited(self, settings: Settings, spaces: Spaces) -> Settings:
        if obstacle := next(self.obstacles(settings, spaces), None):
            raise ConfigError(f"algo is {settings.algo}, but {obstacle}, or use algo ppo.")
        if settings.replay_steps < settings.batch_steps:
            raise ConfigError(
                f"replay_steps ({settings.replay_steps:,}) cannot hold one batch. "
                f"Raise it to {settings.batch_steps:,} or more."
            )
        return super().suited(settings, spaces)

    def obstacles(self, settings: Settings, spaces: Spaces) -> Iterator[str]:
        """Each is a cause followed by a remedy."""
        if settings.memory != "none":
            yield f"memory is {settings.memory}, and it trains on single steps. Use frame_stack"
        if len(settings.tasks) > 1:
            yield "several tasks are named, and it has one scale for its values. Name one task"
        if settings.self_play:
            yield "self_play is set, and it would replay games against old opponents. Leave it out"
        if settings.limit:
            yield "limit is set, and its replay would keep outdated prices. Leave it out"
        if settings.extra_loss:
            yield "extra_loss is set, and it has no advantages to give that. Leave it out"

    def reuse(self, settings: Settings) -> Reuse:
        return Reuse("samples_per_step", settings.samples_per_step / 2, 0.5)

    def use_for_idle_time(self, settings: Settings, *, sac_would_serve: bool) -> str:
        return f"The learner has time for --samples-per-step {2 * settings.samples_per_step:g}."


class SacNeeds(ReplayNeeds):
    tunes_entropy = True

    def suited(self, settings: Settings, spaces: Spaces) -> Settings:
        settings = super().suited(settings, spaces)
        if any(own.continuous_size for own in spaces.policies):
            return dataclasses.replace(settings, critic="separate", distribution="squashed")
        return dataclasses.replace(settings, distribution="gaussian")

    def obstacles(self, settings: Settings, spaces: Spaces) -> Iterator[str]:
        for own in spaces.policies:
            if len(own.choice_counts) + bool(own.continuous_size) > 1:
                yield (
                    f"the action {own.action} is neither one choice nor only numbers. "
                    "Make it one Discrete or one Box with a wrapper"
                )
            if own.continuous_size and any(None in x.low + x.high for x in own.action.leaves):
                yield f"the action {own.action} lacks a bound. Give it bounds"
        yield from super().obstacles(settings, spaces)
        if settings.choose_from:
            yield "the action picks among things, whose order its critics would have to learn. " + (
                "Set --choose-from '' to try that"
            )
        if settings.critic == "shared" and any(own.continuous_size for own in spaces.policies):
            yield "critic is shared, which SAC allows only for discrete actions. Leave critic out"
        if settings.distribution not in ("gaussian", "squashed"):
            yield f"distribution is {settings.distribution}, and SAC needs squashed. Leave it out"

    def own_parameters(self, settings: Settings, spaces: Spaces) -> int:
        vectors = (x for x in spaces.leaves if not x.image_axes)
        inputs = sum(sum(x.counts) or x.size for x in vectors) + spaces.continuous_size
        widths = inputs, *settings.hidden, BINS + sum(spaces.choice_counts)
        return 2 * sum(a * b for a, b in itertools.pairwise(widths))


def could_use_sac(settings: Settings, spaces: Spaces) -> bool:
    """Whether `--algo sac` would be accepted, once PPO's own recipe has given way to SAC's."""
    return not any(SacNeeds().obstacles(settings, spaces))
