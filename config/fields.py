"""Every setting with its type, bounds and help. Flags, files and Python all go through these."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ..system.errors import ConfigError, did_you_mean, nearest
from ..system.imports import name_for_good
from .durations import in_seconds
from .redaction import redacted, with_arguments
from .values import coerce, describe, storable_table

BUILT_IN_NETWORKS = ("auto", "mlp", "small-cnn", "nature-cnn", "impala-resnet", "board-cnn")
PARTS = {
    "network": BUILT_IN_NETWORKS,
    "memory": ("none", "lstm", "gru", "transformer"),
    "distribution": ("gaussian", "squashed"),
    "algo": ("ppo", "a2c", "sac", "textbook-ppo", "textbook-impala"),
    "extra_loss": (),
}
"""The settings that may name a user's code as module:attribute, and their built-in choices."""
_MOST_ENVS, _MOST_STEPS, _WIDEST, _FLOAT32 = 10**6, 10**8, 10**5, 1e30
_MOST_TASKS = 256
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
class Fields:
    """What the asked-for `Config` and the resolved `Settings` have in common."""

    env: str | tuple[str, ...] = _setting(
        "run", "a Gymnasium or PettingZoo id, module:Id or module:callable; several are tasks", ""
    )
    preset: Literal[
        "auto",
        "discrete",
        "continuous",
        "image",
        "mujoco",
        "atari",
        "atari-fast",
        "atari-large",
        "reference",
        "textbook-ppo",
        "textbook-impala",
    ] = _setting("run", "the settings to start from", "auto")
    steps: int | None = _setting("run", "stop after this many trained steps", least=1, most=10**19)
    seconds: float | None = _setting(
        "run", "stop after this long, as in 90s, 30m or 2h", None, above=0
    )
    stop_at_return: float | None = _setting(
        "run", "stop once the return is surely this or more", None
    )
    seed: int = _setting("run", "seeds weights, environments and sampling", 0, least=0, most=2**62)
    run_dir: str | None = _setting("run", "a new folder for the run (runs/ENV-TIME)", None)
    init_from: str | None = _setting("run", "start from this run's policy", None)
    deterministic: bool = _setting("run", "identical weights for one seed", False)
    checkpoint_seconds: float = _setting("run", "time between checkpoints", 300.0, above=0)
    eval_seconds: float | None = _setting("run", "evaluate this often", None, above=0)
    eval_steps: int | None = _setting(
        "run", "evaluate after every this many steps", None, least=1, most=10**19
    )
    eval_episodes: int = _setting(
        "run", "episodes in each of those evaluations", 20, least=1, most=100_000
    )
    imitate: str | None = _setting(
        "run", "first learn from module:callable, a run or minari:ID", None
    )
    wandb: str | None = _setting("run", "also log to this Weights & Biases project", None)

    actors: int | Literal["auto"] = _setting(
        "machines", "local actor processes", "auto", least=0, most=_MOST_ENVS
    )
    envs: int = _setting(
        "machines", "environments, shared among the actors", least=1, most=_MOST_ENVS
    )
    envs_per_actor: int | None = _setting(
        "machines", "fix each actor's share", None, least=1, most=_MOST_ENVS
    )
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
    eval_env_kwargs: dict[str, Any] = _setting(
        "environment", "changes to those for evaluation, whose score then chooses best", {}
    )
    wrappers: tuple[str, ...] = _setting("environment", "module:Class(NAME=VALUE), inner first", ())
    train_wrappers: tuple[str, ...] = _setting(
        "environment", "further wrappers, which evaluation leaves out", ()
    )
    frame_stack: int = _setting("environment", "observations to stack", least=1, most=10_000)
    log_info: tuple[str, ...] = _setting("environment", "keys of info to average and log", ())

    policies: Literal["auto", "shared", "by-role", "by-agent"] = _setting(
        "agents", "which agents share a policy", "auto"
    )
    self_play: bool = _setting("agents", "also play against earlier versions, and rate them", False)
    opponent: str | None = _setting("agents", "module:callable that plays the other side", None)

    network: str = _setting("network", f"{', '.join(BUILT_IN_NETWORKS)} or module:callable")
    hidden: tuple[int, ...] = _setting(
        "network", "widths of the MLP's layers", least=1, most=_WIDEST
    )
    memory: str = _setting("network", f"{', '.join(PARTS['memory'])} or module:Class")
    lstm: bool = _setting("network", "short for --memory lstm", False)
    lstm_size: int = _setting("network", "width of any memory", least=1, most=_WIDEST)
    memory_window: int = _setting(
        "network", "steps that the transformer attends to", 64, least=1, most=10_000
    )
    activation: Literal["relu", "tanh"] = _setting("network", "of the MLP's layers")
    critic: Literal["auto", "shared", "separate"] = _setting(
        "network", "whether the values have an encoder of their own", "auto"
    )
    critic_only: tuple[str, ...] = _setting(
        "network", "keys of the observation that the policy never sees", ()
    )
    critic_norm: bool = _setting("network", "LayerNorm and ReLU in a separate critic's MLP")
    max_entities: int = _setting(
        "network", "the most that a Sequence may hold", 64, least=1, most=10_000
    )
    distribution: str = _setting(
        "network",
        f"of continuous actions: {', '.join(PARTS['distribution'])} or module:Class",
        "gaussian",
    )
    normalise_observations: bool = _setting("network", "by running mean and variance")
    initial_std: float = _setting(
        "network", "of continuous actions, in half-ranges", above=0, most=_FLOAT32
    )

    algo: str = _setting("learning", f"{', '.join(PARTS['algo'])} or module:Class")
    gamma: float = _setting("learning", "discount", least=0, most=1)
    gae_lambda: float = _setting("learning", "trace decay", least=0, most=1)
    two_traces: bool = _setting(
        "learning", "average a shorter and a longer trace than gae_lambda's"
    )
    refresh_targets: bool = _setting("learning", "compute PPO's targets anew for each epoch")
    anneal_std: bool = _setting(
        "learning", "keep a Gaussian's spread in a band that falls with the budget"
    )
    optimiser: Literal["adam", "muon", "rmsprop"] = _setting(
        "learning", "for the hidden layers' weights"
    )
    learning_rate: float = _setting("learning", "the first step size", above=0, most=_FLOAT32)
    schedule: Literal["constant", "linear", "kl"] = _setting("learning", "of the learning rate")
    unroll_steps: int = _setting(
        "learning", "steps in one environment's unroll", least=1, most=_MOST_STEPS
    )
    batch_steps: int = _setting("learning", "steps in a batch", least=2, most=_MOST_STEPS)
    minibatch_steps: int = _setting(
        "learning", "steps in a PPO minibatch", least=1, most=_MOST_STEPS
    )
    epochs: int = _setting("learning", "PPO's passes over a batch", least=1, most=10_000)
    replay: int = _setting("learning", "recent steps reused for each new one", least=0, most=15)
    samples_per_step: float = _setting(
        "learning", "steps that SAC trains on for each one taken", above=0, most=10**6
    )
    replay_steps: int = _setting("learning", "the most steps that SAC keeps", least=1, most=10**10)
    clip: float = _setting("learning", "PPO's ratio clip", above=0, most=_FLOAT32)
    lag_penalty: bool = _setting("learning", "pull PPO towards the policy that made stale data")
    extra_loss: str | None = _setting("learning", "module:callable that adds a term", None)
    entropy_weight: float = _setting("learning", "of the entropy bonus", least=0, most=_FLOAT32)
    entropy_floor: float = _setting(
        "learning", "share of the first entropy that choices keep at first", least=0, most=1
    )
    anneal_entropy: bool = _setting("learning", "let that weight fall with a linear schedule")
    value_weight: float = _setting("learning", "of the value loss", least=0, most=_FLOAT32)
    max_grad_norm: float = _setting("learning", "gradient clip", above=0)
    advantage_scale: Literal["running", "batch"] = _setting(
        "learning", "the spread that PPO divides advantages by"
    )
    attend_to_motion: bool = _setting("learning", "have Muon's first filters favour what moves")
    uneven_start: bool = _setting("learning", "start an MLP's choices far from uniform")
    clip_rewards: bool = _setting("learning", "learn from rewards cut to -1..1")

    @property
    def tasks(self) -> tuple[str, ...]:
        return (self.env,) if isinstance(self.env, str) else self.env

    @property
    def env_name(self) -> str:
        return ", ".join(self.tasks)

    @property
    def own_parts(self) -> dict[str, str]:
        """Those of the PARTS that name a user's code."""
        names = ((part, getattr(self, part)) for part in PARTS)
        return {part: name for part, name in names if isinstance(name, str) and ":" in name}

    @property
    def policy_parts(self) -> dict[str, str]:
        """Those of them that are needed to act."""
        return {k: x for k, x in self.own_parts.items() if k not in ("algo", "extra_loss")}

    @property
    def code_names(self) -> list[str]:
        """The settings that may name code."""
        teacher = None if str(self.imitate).startswith("minari:") else self.imitate
        scripts = (
            x for x in (teacher, self.opponent) if re.fullmatch(r"[\w.<>]+:[\w.<>#]+", str(x))
        )
        names = (
            *self.tasks,
            *self.wrappers,
            *self.train_wrappers,
            *self.own_parts.values(),
            *scripts,
        )
        return [name.partition("(")[0].strip() for name in names if isinstance(name, str)]

    @property
    def user_modules(self) -> set[str]:
        """The modules that these settings would have a process import."""
        return {name.partition(":")[0] for name in self.code_names if ":" in name}

    @property
    def has_remote_pools(self) -> bool:
        return bool(self.listen or self.hosts or self.cluster)


SETTINGS = {setting.name: setting for setting in fields(Fields)}
DURATIONS = tuple(name for name in SETTINGS if name.endswith("seconds"))
TABLES = ("env_kwargs", "eval_env_kwargs")
WRAPPERS = ("wrappers", "train_wrappers")
ARGUMENTS = (*TABLES, *WRAPPERS)
"""The settings that hold arguments for the user's code, and so may hold secrets."""

# What other trainers call the same thing, for the hint in an error.
OTHER_NAMES = {
    "lr": "learning_rate",
    "total_timesteps": "steps",
    "n_steps": "unroll_steps",
    "batch_size": "minibatch_steps",
    "n_epochs": "epochs",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "clip",
    "n_envs": "envs",
    "workers": "actors",
    "num_workers": "actors",
    "net_arch": "hidden",
}


def check_name(name: str) -> None:
    if name not in SETTINGS:
        hint, otherwise = (
            OTHER_NAMES.get(name) or nearest(name, SETTINGS),
            "pronk train --help lists them.",
        )
        raise ConfigError(f"There is no setting {name!r}. {did_you_mean(hint, otherwise)}")


def parse_setting(name: str, value: Any) -> Any:
    """Return the value in the setting's type, within its bounds."""
    check_name(name)
    kind, rules = SETTINGS[name].type, SETTINGS[name].metadata
    if name == "env":
        return _parse_env(value)
    if name in (*PARTS, "imitate", "opponent") and callable(value):
        value = name_for_good(value)
    if name == "memory" and value is None:
        value = "none"
    if name in WRAPPERS and (callable(value) or isinstance(value, list | tuple)):
        listed = value if isinstance(value, list | tuple) else [value]
        value = [name_for_good(item) if callable(item) else item for item in listed]
    try:
        parsed = coerce(kind, in_seconds(name, value) if name in DURATIONS else value)
    except ConfigError:
        raise
    except ValueError:
        shown = redacted(value) if name in ARGUMENTS else value
        raise ConfigError(f"{name} is {shown!r:.200}; it must be {describe(kind)}.") from None
    without_secrets({name: parsed})  # This also keeps them out of every later message.
    if name in PARTS and parsed and ":" not in parsed:
        parsed = _built_in_part(name, parsed)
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
            raise ConfigError(f"{name} is {number}; set it to {rules['most']:,} or less.")
    return parsed


def _built_in_part(part: str, typed: str) -> str:
    if (name := typed.lower().replace("_", "-")) in PARTS[part]:
        return name
    listed = f"The choices are {', '.join(PARTS[part])}." if PARTS[part] else ""
    hint = did_you_mean(nearest(name, PARTS[part]), listed)
    kind = "callable" if part in ("network", "extra_loss") else "Class"
    raise ConfigError(f"There is no {part} {typed!r}. {hint} Name your own as module:{kind}.")


def _parse_env(value: Any) -> str | tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"env is {value!r:.200}; it must be text, or a list of texts.")
    names = tuple(name.strip() for name in listed)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"The task {twice[0]} is named twice. Name each task once.")
    if len(names) > _MOST_TASKS:
        raise ConfigError(f"{len(names):,} tasks are named. Name {_MOST_TASKS} or fewer.")
    return names[0] if len(names) == 1 else names


def given(config: Fields) -> dict[str, Any]:
    """The settings that are not left to the preset."""
    values = ((name, getattr(config, name)) for name in SETTINGS)
    return {name: value for name, value in values if value is not FROM_PRESET}


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that may be shown or stored, with a marker in place of each secret."""
    safe = dict(settings)
    safe |= {name: redacted(safe[name]) for name in TABLES if name in safe}
    for name in filter(safe.get, WRAPPERS):
        safe[name] = tuple(with_arguments(text, redacted) for text in safe[name])
    return safe


def storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as every file gets them, which is without their secrets."""
    return sendable(without_secrets(settings))


def sendable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, secrets included, in a form that TOML, JSON and msgpack give back the same."""
    return {name: storable_table(x) if isinstance(x, dict) else x for name, x in settings.items()}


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
