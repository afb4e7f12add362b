"""The settings once none is left open. Everything below `launch` sees only these."""

import math
from dataclasses import dataclass
from typing import Any

from ..system.errors import ConfigError
from .fields import SETTINGS, Fields, given
from .info_keys import InfoKeys
from .redaction import with_arguments
from .references import read_variables, require_secrets
from .storing import without_secrets
from .width import epochs_in_a_hurry


@dataclass(frozen=True)
class EnvSettings:
    """The part that builds an environment. The probe needs it before the rest can be resolved."""

    tasks: tuple[str, ...]
    env_kwargs: dict[str, Any]
    wrappers: tuple[str, ...]
    info: InfoKeys
    frame_stack: int | None
    """None is what suits the environment: 4 for an ALE game, and else 1."""
    policies: str = "auto"
    critic_only: tuple[str, ...] = ()
    max_entities: int = 64
    shared_critic: bool = False
    goal_reward: str | None = None
    device: str = "cpu"

    @property
    def env(self) -> str:
        return ", ".join(self.tasks)

    @property
    def wrapper_names(self) -> list[str]:
        """Each as module:attribute, without its arguments."""
        names = (text.partition("(")[0].strip() for text in self.wrappers)
        return [name if ":" in name else f"gymnasium.wrappers:{name}" for name in names]

    @staticmethod
    def of(source: Fields, frame_stack: int | None, *, training: bool = True) -> "EnvSettings":
        """Call this on the host that builds the environment, since it reads each `env:NAME`.

        For `training`, the `train_wrappers` go outside the other wrappers.
        """
        further = source.train_wrappers if training else ()
        arguments = {
            "env_kwargs": source.env_kwargs,
            "wrappers": source.wrappers,
            "train_wrappers": further,
        }
        require_secrets(arguments)
        without_secrets(arguments)  # This keeps them out of the messages of this process too.
        return EnvSettings(
            source.tasks,
            {name: read_variables(value, name) for name, value in source.env_kwargs.items()},
            tuple(with_arguments(text, read_variables) for text in (*source.wrappers, *further)),
            source.info,
            frame_stack,
            source.policies,
            source.critic_only,
            source.max_entities,
            source.critic == "shared",
            source.goal_reward,
            source.env_device,
        )


@dataclass(frozen=True, kw_only=True)
class Settings(Fields):
    """Made by `resolving.resolve`."""

    def __post_init__(self) -> None:
        if left_open := SETTINGS.keys() - given(self).keys():
            raise TypeError(f"{min(left_open)} is not resolved")
        _check_sizes(self)

    @property
    def environment(self) -> EnvSettings:
        """The environment that actors train in."""
        return EnvSettings.of(self, self.frame_stack)

    @property
    def evaluation_environment(self) -> EnvSettings:
        """The same without the `train_wrappers`."""
        return EnvSettings.of(self, self.frame_stack, training=False)

    @property
    def batch_unrolls(self) -> int:
        """Single-environment unrolls in a batch."""
        return self.batch_steps // self.unroll_steps

    @property
    def step_measures(self) -> int:
        """How many numbers a step has in `Rows.measures`."""
        return len(self.info.measured) + self.unroll_steps * bool(self.hindsight)

    @property
    def hurried_epochs(self) -> int:
        """PPO's passes over a batch while the learner is the limit."""
        if not self.fit_epochs or self.deterministic:
            return self.epochs
        batches = (self.steps or math.inf) / self.batch_steps
        return epochs_in_a_hurry(self.epochs, self.batch_steps / self.minibatch_steps, batches)

    @property
    def env_capacity(self) -> int:
        """The most environments that can be at work without exceeding `max_lag`."""
        return (self.max_lag + 1) * self.batch_unrolls


def _check_sizes(settings: Settings) -> None:
    width, group = settings.batch_unrolls, settings.envs_per_actor
    if settings.batch_steps % settings.unroll_steps:
        raise ConfigError(
            f"batch_steps ({settings.batch_steps}) is not a multiple of unroll_steps "
            f"({settings.unroll_steps}). "
            f"Set batch_steps to {max(1, width) * settings.unroll_steps}."
        )
    if settings.minibatch_steps > settings.batch_steps:
        raise ConfigError(
            f"minibatch_steps ({settings.minibatch_steps}) is more than batch_steps "
            f"({settings.batch_steps}). Lower the first or raise the second."
        )
    for name, count in ("envs_per_actor", group or 0), ("envs", settings.envs):
        if count > settings.env_capacity:
            raise ConfigError(
                f"{name} is {count}, but only {settings.env_capacity} environments can be at work: "
                "(max_lag + 1) x batch_steps / unroll_steps. Lower it, or raise batch_steps."
            )
    if group and group % len(settings.tasks):
        raise ConfigError(
            f"envs_per_actor is {group}, but each actor runs all {len(settings.tasks)} tasks "
            f"equally. Set it to a multiple of {len(settings.tasks)}."
        )
    if group and width % group and (settings.deterministic or settings.max_lag == 0):
        raise ConfigError(
            f"envs_per_actor ({group}) must divide the {width} unrolls of a batch when "
            "deterministic is set or max_lag is 0. Change it, or batch_steps."
        )
