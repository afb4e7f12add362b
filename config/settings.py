"""The settings as a user asks for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..system.errors import ConfigError
from .fields import Fields, given
from .parsing import check_name, parse_setting
from .setting import SOCKET

_NOT_WHEN_DIALLED = (
    "env_kwargs",
    "eval_env_kwargs",
    "eval_seconds",
    "eval_steps",
    "train_wrappers",
    "imitate",
    "deterministic",
)


@dataclass(frozen=True, kw_only=True)
class Config(Fields):
    """Settings for `train` and `sweep`, as a frozen dataclass.

    Its keywords are those in docs/api/settings.md. Any that you leave out come from the preset that
    suits the environment. A bad name or value raises `ConfigError` at once.
    """

    from_stored_run = frozenset[str]()
    """The settings that come from a run's own file. Those that have no effect are passed over."""

    def __new__(cls, **settings: Any) -> "Config":
        for name in settings:
            check_name(name)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in given(self).items():
            object.__setattr__(self, name, parse_setting(name, value))
        _check_combination(self)


def with_stored(config: Config, names: Iterable[str]) -> Config:
    object.__setattr__(config, "from_stored_run", frozenset(names))
    return config


def _check_combination(config: Config) -> None:
    values = given(config)
    if config.lstm and values.get("memory", "lstm") != "lstm":
        raise ConfigError(f"lstm is set, but memory is {config.memory}. Set only one.")
    if values.get("hidden") == ():
        raise ConfigError("hidden is empty; give at least one width, such as 64,64.")
    if len(values.get("hidden", ())) > 1000:
        raise ConfigError(f"hidden has {len(config.hidden):,} layers; give 1,000 or fewer.")
    if config.actors == 0 and not config.has_remote_pools:
        raise ConfigError(
            "actors is 0, so nothing would step the environment. "
            "Raise it, or add listen for remote pools."
        )
    if any(task.startswith(SOCKET) for task in config.tasks):
        _check_dialling(config)
    if config.hosts and config.cluster:
        raise ConfigError("hosts and cluster both say where pools go. Set only one.")
    if config.self_play and config.deterministic:
        raise ConfigError(
            "self_play and deterministic are both set, but snapshots reach the actors at no fixed "
            "step. Set only one."
        )
    if config.limit and (config.self_play or len(config.tasks) > 1):
        raise ConfigError(
            "limit needs one task and no self_play, since each cost has one price. Set only one."
        )
    if config.durations in config.limits:
        raise ConfigError(
            f"{config.durations} is both a duration and a cost. Return it under two keys."
        )
    if config.self_play and config.eval_env_kwargs:
        raise ConfigError(
            "self_play and eval_env_kwargs would both choose the best policy. Set only one."
        )


def _check_dialling(config: Config) -> None:
    """These settings need a second copy of the environment, or one that pronk builds itself."""
    if len(config.tasks) > 1:
        raise ConfigError(
            "Simulators that dial in cannot be one of several tasks. Name them alone."
        )
    for name in _NOT_WHEN_DIALLED:
        if getattr(config, name):
            raise ConfigError(
                f"{name} is set, but simulators that dial in are all trained on, as they come. "
                "Leave it out. pronk eval RUN scores a policy on another connection."
            )


def chosen_by_user(config: Config) -> dict[str, Any]:
    """The settings that a file needs in order to give this `Config` again."""
    defaults = given(Config())
    return {k: x for k, x in given(config).items() if k not in defaults or x != defaults[k]}
