"""The settings of a run. Flags, files and Python all go through this one class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ._errors import ConfigError
from ._values import coerce, describe, nearest

BUILT_IN_NETWORKS = ("auto", "mlp", "small-cnn", "nature-cnn", "impala-resnet")
_DEVICE = r"auto|cpu|cuda(:(0|[1-9][0-9]?))?"


class _FromPreset:
    def __repr__(self) -> str:
        return "<from the preset>"

    def __reduce__(self) -> str:
        return "FROM_PRESET"


FROM_PRESET: Any = _FromPreset()


def _setting(section: str, text: str, default: Any = FROM_PRESET, **bounds: float) -> Any:
    """A field with its help text. `bounds` are least, above and most."""
    metadata = {"section": section, "help": text, **bounds}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Settings for `train`. Those left out come from the preset that suits the environment."""

    env: str = _setting("run", "a Gymnasium id, module:Id or module:callable", "")
    preset: Literal[
        "auto", "discrete", "continuous", "image", "mujoco", "atari", "atari-fast", "atari-large",
        "reference",
    ] = _setting("run", "the settings to start from", "auto")  # fmt: skip
    steps: int | None = _setting("run", "stop after this many trained steps", least=1)
    seconds: float | None = _setting("run", "stop after this much wall time", None, above=0)
    stop_at_return: float | None = _setting("run", "stop once 20 episodes average this", None)
    seed: int = _setting("run", "seeds weights, environments and sampling", 0, least=0, most=2**62)
    run_dir: str | None = _setting("run", "a new folder for the run (runs/ENV-TIME)", None)
    init_from: str | None = _setting("run", "start from this run's policy", None)
    deterministic: bool = _setting("run", "identical weights for one seed", False)
    checkpoint_seconds: float = _setting("run", "time between checkpoints", 300.0, above=0)
    eval_seconds: float | None = _setting("run", "evaluate this often", None, above=0)
    wandb: str | None = _setting("run", "also log to this Weights & Biases project", None)

    actors: int | Literal["auto"] = _setting("machines", "local actor processes", "auto", least=0)
    envs: int = _setting("machines", "environments, shared among the actors", least=1)
    envs_per_actor: int | None = _setting("machines", "fix each actor's share", None, least=1)
    max_lag: int = _setting("machines", "oldest data to train on, in batches", least=0, most=1000)
    device: str = _setting("machines", "the learner's: auto, cpu, cuda or cuda:N", "auto")
    learner_threads: int | Literal["auto"] = _setting(
        "machines", "the learner's CPU threads", "auto", least=1, most=1024
    )
    precision: Literal["auto", "float32"] = _setting(
        "machines", "auto allows bf16 and int8", "auto"
    )
    stall_seconds: float = _setting("machines", "replace an actor stuck this long", 60.0, least=1)
    listen: str | None = _setting("machines", "accept remote pools at HOST:PORT", None)
    key_file: str | None = _setting("machines", "the pools' key (~/.pronk/key)", None)
    hosts: tuple[str, ...] = _setting("machines", "start pools on these over SSH", ())
    cluster: Literal["ray", "slurm"] | None = _setting("machines", "a pool on each node", None)

    env_kwargs: dict[str, Any] = _setting("environment", "arguments for the environment", {})
    wrappers: tuple[str, ...] = _setting("environment", "module:Class(NAME=VALUE), inner first", ())
    frame_stack: int = _setting("environment", "observations to stack", least=1)
    log_info: tuple[str, ...] = _setting("environment", "keys of info to average and log", ())

    network: str = _setting("network", f"{', '.join(BUILT_IN_NETWORKS)} or module:callable")
    hidden: tuple[int, ...] = _setting("network", "widths of the MLP's layers", least=1)
    lstm: bool = _setting("network", "give the policy a memory", False)
    lstm_size: int = _setting("network", "width of that memory", least=1)
    normalise_observations: bool = _setting("network", "by running mean and variance")
    initial_std: float = _setting("network", "of continuous actions, in half-ranges", above=0)

    algo: Literal["ppo", "a2c"] = _setting("learning", "the loss; both use V-trace", "ppo")
    gamma: float = _setting("learning", "discount", least=0, most=1)
    gae_lambda: float = _setting("learning", "trace decay", least=0, most=1)
    optimiser: Literal["adam", "muon"] = _setting("learning", "for the hidden layers' weights")
    learning_rate: float = _setting("learning", "the first step size", above=0)
    schedule: Literal["constant", "linear", "kl"] = _setting("learning", "of the learning rate")
    unroll_steps: int = _setting("learning", "steps in one environment's unroll", least=1)
    batch_steps: int = _setting("learning", "steps in a batch", least=2)
    minibatch_steps: int = _setting("learning", "steps in a PPO minibatch", least=1)
    epochs: int = _setting("learning", "PPO's passes over a batch", least=1)
    replay: int = _setting("learning", "recent steps reused for each new one", least=0, most=15)
    clip: float = _setting("learning", "PPO's ratio clip", above=0)
    entropy_weight: float = _setting("learning", "of the entropy bonus", least=0)
    value_weight: float = _setting("learning", "of the value loss", least=0)
    max_grad_norm: float = _setting("learning", "gradient clip", above=0)
    clip_rewards: bool = _setting("learning", "learn from rewards cut to -1..1")

    def __new__(cls, **settings: Any) -> "Config":
        for name in settings:
            check_name(name)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in given(self).items():
            object.__setattr__(self, name, parse_setting(name, value))
        _check_combination(self)


SETTINGS = {setting.name: setting for setting in fields(Config)}

# What other trainers call the same thing, for the hint in an error.
_OTHER_NAMES = {
    "lr": "learning_rate", "total_timesteps": "steps", "n_steps": "unroll_steps",
    "batch_size": "minibatch_steps", "n_epochs": "epochs", "ent_coef": "entropy_weight",
    "vf_coef": "value_weight", "clip_range": "clip", "n_envs": "envs", "workers": "actors",
    "num_workers": "actors", "net_arch": "hidden",
}  # fmt: skip


def likely_setting(name: str) -> str:
    return _OTHER_NAMES.get(name) or nearest(name, SETTINGS)


def check_name(name: str) -> None:
    if name not in SETTINGS:
        raise ConfigError(f"There is no setting {name!r}. Did you mean {likely_setting(name)!r}?")


def parse_setting(name: str, value: Any) -> Any:
    """Return the value in the setting's type, within its bounds."""
    check_name(name)
    kind, rules = SETTINGS[name].type, SETTINGS[name].metadata
    try:
        parsed = coerce(kind, value)
    except ValueError:
        raise ConfigError(f"{name} is {value!r}; it must be {describe(kind)}.") from None
    if name == "device" and not re.fullmatch(_DEVICE, parsed := parsed.lower()):
        raise ConfigError(
            f"device is {value!r}; it must be auto, cpu, cuda or cuda:N, as in cuda:1."
        )
    for number in parsed if isinstance(parsed, tuple) else [parsed]:
        if not isinstance(number, int | float):
            continue
        if "least" in rules and number < rules["least"]:
            raise ConfigError(f"{name} is {number}; set it to {rules['least']} or more.")
        if "above" in rules and number <= rules["above"]:
            raise ConfigError(f"{name} is {number}; set it above {rules['above']}.")
        if "most" in rules and number > rules["most"]:
            raise ConfigError(f"{name} is {number}; set it to {rules['most']} or less.")
    return parsed


def given(config: Config) -> dict[str, Any]:
    """The settings that are not left to the preset."""
    values = ((name, getattr(config, name)) for name in SETTINGS)
    return {name: value for name, value in values if value is not FROM_PRESET}


def spelled_plainly(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Accept dashes and capitals in names, but not one setting under two spellings."""
    plain: dict[str, Any] = {}
    for typed, value in settings.items():
        name = typed.strip().lower().replace("-", "_")
        name = name.replace("normalize", "normalise").replace("optimizer", "optimiser")
        if name in plain:
            raise ConfigError(f"{name} is set twice, in two spellings. Remove one.")
        plain[name] = value
    return plain


def batch_unrolls(config: Config) -> int:
    """Single-environment unrolls in a batch."""
    return config.batch_steps // config.unroll_steps


def env_capacity(config: Config) -> int:
    """The most environments that can be at work without exceeding `max_lag`."""
    return (config.max_lag + 1) * batch_unrolls(config)


def has_remote_pools(config: Config) -> bool:
    return bool(config.listen or config.hosts or config.cluster)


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
    if config.actors == 0 and not has_remote_pools(config):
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
    if {"batch_steps", "unroll_steps", "minibatch_steps", "max_lag", "envs"} <= values.keys():
        _check_sizes(config)


def _check_sizes(config: Config) -> None:
    width, group = batch_unrolls(config), config.envs_per_actor
    if config.batch_steps % config.unroll_steps:
        raise ConfigError(
            f"batch_steps ({config.batch_steps}) is not a multiple of unroll_steps "
            f"({config.unroll_steps}). Set batch_steps to {max(1, width) * config.unroll_steps}."
        )
    if config.minibatch_steps > config.batch_steps:
        raise ConfigError(
            f"minibatch_steps ({config.minibatch_steps}) is more than batch_steps "
            f"({config.batch_steps}). Lower the first or raise the second."
        )
    for name, count in ("envs_per_actor", group or 0), ("envs", config.envs):
        if count > env_capacity(config):
            raise ConfigError(
                f"{name} is {count}, but only {env_capacity(config)} environments can be at work: "
                "(max_lag + 1) x batch_steps / unroll_steps. Lower it, or raise batch_steps."
            )
    if group and width % group and (config.deterministic or config.max_lag == 0):
        raise ConfigError(
            f"envs_per_actor ({group}) must divide the {width} unrolls of a batch when "
            "deterministic is set or max_lag is 0. Change it, or batch_steps."
        )
