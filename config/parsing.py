"""From a setting's name and value as a user gave them to its own type, or to a message."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..system.errors import ConfigError, did_you_mean, nearest
from ..system.imports import name_for_good
from .durations import in_seconds
from .fields import ARGUMENTS, DURATIONS, SETTINGS, WRAPPERS
from .info_keys import limits_in
from .redaction import redacted
from .setting import PARTS
from .storing import without_secrets
from .upgrade import RETIRED
from .values import AmbiguousError, coerce, describe

_MOST_TASKS = 256
_DEVICE = r"cpu|cuda(:(0|[1-9][0-9]?))?"
_DEVICES = {"device": f"auto|{_DEVICE}", "env_device": _DEVICE}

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
    if name in RETIRED:
        raise ConfigError(f"{name} is gone, since it did not help. Leave it out.")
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
    if name == "limit":
        return tuple(f"{key}={number:.15g}" for key, number in limits_in(value).items())
    if name in (*PARTS, "imitate", "opponent", "goal_reward") and callable(value):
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
    except ValueError as error:
        shown = redacted(value) if name in ARGUMENTS else getattr(value, "text", value)
        if isinstance(error, AmbiguousError):
            raise ConfigError(f"{name} is {shown!r:.200}, but {error}.") from None
        raise ConfigError(f"{name} is {shown!r:.200}; it must be {describe(kind)}.") from None
    without_secrets({name: parsed})  # This also keeps them out of every later message.
    if name in PARTS and parsed and ":" not in parsed:
        parsed = _built_in_part(name, parsed)
    if name in _DEVICES and not re.fullmatch(_DEVICES[name], parsed := parsed.lower()):
        choices = f"{'auto, ' * (name == 'device')}cpu, cuda or cuda:N, as in cuda:1"
        raise ConfigError(f"{name} is {value!r}; it must be {choices}.")
    if name == "goal_reward" and parsed and ":" not in parsed:
        raise ConfigError(f"goal_reward is {parsed!r}. Name a function, as module:callable.")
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
