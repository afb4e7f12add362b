"""The settings as a user asks for them."""

from dataclasses import dataclass
from typing import Any

from ..errors import ConfigError, nearest
from .fields import BUILT_IN_NETWORKS, Fields, check_name, given, parse_setting


@dataclass(frozen=True, kw_only=True)
class Config(Fields):
    """Settings for `train`. Those left out come from the preset that suits the environment."""

    def __new__(cls, **settings: Any) -> "Config":
        for name in settings:
            check_name(name)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in given(self).items():
            object.__setattr__(self, name, parse_setting(name, value))
        _check_combination(self)


def _check_combination(config: Config) -> None:
    values = given(config)
    network = values.get("network", "auto")
    if network not in BUILT_IN_NETWORKS and ":" not in network:
        raise ConfigError(
            f"There is no network {network!r}. Did you mean "
            f"{nearest(network, BUILT_IN_NETWORKS)!r}? Name your own as module:callable."
        )
    if values.get("hidden") == ():
        raise ConfigError("hidden is empty; give at least one width, such as 64,64.")
    if len(values.get("hidden", ())) > 1000:
        raise ConfigError(f"hidden has {len(config.hidden):,} layers; give 1,000 or fewer.")
    if config.actors == 0 and not config.has_remote_pools:
        raise ConfigError(
            "actors is 0, so nothing would step the environment. "
            "Raise it, or add listen for remote pools."
        )
    if config.hosts and config.cluster:
        raise ConfigError("hosts and cluster both say where pools go. Set only one.")
    if config.algo == "a2c" and values.get("epochs", 1) != 1:
        raise ConfigError(
            f"epochs is {config.epochs}, but A2C makes one step per batch. "
            "Leave epochs out, or use algo ppo."
        )
    if config.lstm and values.get("replay"):
        raise ConfigError(
            f"replay is {config.replay}, but an LSTM's stored states go stale. "
            "Leave replay out, or do without lstm."
        )
    if config.algo == "a2c" and values.get("schedule") == "kl":
        raise ConfigError("schedule is kl, but A2C has no KL to follow. Use constant or linear.")
    if config.algo == "a2c" and values.get("lag_penalty"):
        raise ConfigError("lag_penalty is part of PPO's loss. Leave it out, or use algo ppo.")
