"""What stands in for a secret: `env:NAME`, which reads a variable, or the marker of a lost one."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from ..system.errors import ConfigError, hide
from .fields import ARGUMENTS, TABLES, WRAPPERS
from .redaction import HIDDEN, REFERENCE, is_ambiguous, names_a_secret, redacted
from .storing import without_secrets
from .values import keywords, split_at_commas


def read_variables(value: Any, name: str) -> Any:
    """The value with the text of the variable in place of each `env:NAME`."""
    if isinstance(value, dict):
        return {key: read_variables(x, name) for key, x in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(read_variables(x, name) for x in value)
    if not (isinstance(value, str) and (found := REFERENCE.fullmatch(value))):
        return value
    if not (text := os.environ.get(found[1])):
        raise ConfigError(
            f"The argument {name} is {value}, but the variable {found[1]} is "
            f"{'not set' if text is None else 'empty'}. Export it on each host that builds the "
            "environment."
        )
    hide(text, value)
    redacted(text)  # A message may also show only a part of it, such as a URL's password.
    return text


def hidden_arguments(settings: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    """The setting, name and value of each argument that holds a marker."""
    return [x for x in _arguments(settings) if any(map(HIDDEN.search, _texts(x[2])))]


def require_secrets(settings: Mapping[str, Any]) -> None:
    """Refuse settings in which a marker has not been replaced, and name all that lack a value."""
    if lacking := hidden_arguments(settings):
        names = ", ".join(f"{name} in {setting}" for setting, name, _ in lacking)
        flags = flags_for(settings, [(setting, name, "env:NAME") for setting, name, _ in lacking])
        raise ConfigError(
            f"Secrets are not stored, so these need their values again: {names}. Add {flags}, "
            "where NAME is a variable that holds the value. The value itself also works."
        )


def unconfirmed_references(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> list[str]:
    """A line for each stored argument that reads a variable, and that `changes` do not replace."""
    lines = []
    for setting, name, value in references(without_secrets(stored)):
        flag = f"--{setting.replace('_', '-')}"
        if setting in WRAPPERS:
            replaced, other = setting in changes, f"clear all wrappers with {flag} ''"
        else:
            # An inner table may have been merged, so its reference can outlive a change.
            final = overridden(stored, changes)[setting][name]
            typed = set(_texts(changes.get(setting, {}).get(name)))
            replaced = typed.issuperset(filter(REFERENCE.fullmatch, _texts(final)))
            other = f"replace it with {flag} {name}=VALUE"
        if not replaced:
            repeat = flags_for(stored, [(setting, name, value)])
            lines.append(f"{name} reads your variables: repeat it with {repeat}, or {other}")
    return lines


def references(settings: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    """The setting, name and value of each argument that reads a variable."""
    return [x for x in _arguments(settings) if any(map(REFERENCE.fullmatch, _texts(x[2])))]


def flags_for(settings: Mapping[str, Any], arguments: list[tuple[str, str, Any]]) -> str:
    """The flags that give these arguments. Wrappers can only be given all together."""
    flags = []
    for table in TABLES:
        if pairs := [f"{name}={value}" for setting, name, value in arguments if setting == table]:
            flags.append(f"--{table.replace('_', '-')} {shlex.quote(','.join(pairs))}")
    for listed in WRAPPERS:
        if any(setting == listed for setting, _, _ in arguments):
            text = HIDDEN.sub("env:NAME", ",".join(without_secrets(settings)[listed]))
            flags.append(f"--{listed.replace('_', '-')} {shlex.quote(text)}")
    return " ".join(flags)


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings after the changes, in which a table such as `env_kwargs` is merged by key."""
    tables = (name for name in TABLES if name in settings and name in changes)
    return {**settings, **changes} | {x: _merged(settings[x], changes[x]) for x in tables}


def same_but_for_secrets(name: str, then: Any, now: Any) -> bool:
    """Whether two values of a setting differ at most in credentials, or how secrets are given."""
    then, now = (without_secrets({name: value})[name] for value in (then, now))
    if name in WRAPPERS:
        then, now = ([(x.partition("(")[0], _of_wrapper(x)) for x in xs] for xs in (then, now))
    return _alike(then, now, "")


def _merged(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """An inner table that lacks a secret is merged too, so that only the secret need be given."""
    inner = (x for x in new if isinstance(new[x], dict) and isinstance(old.get(x), dict))
    lacking = (x for x in inner if any(map(HIDDEN.search, _texts(old[x]))))
    return old | new | {key: _merged(old[key], new[key]) for key in lacking}


def _alike(then: Any, now: Any, name: str) -> bool:
    if isinstance(then, dict) and isinstance(now, dict):
        return then.keys() == now.keys() and all(_alike(then[x], now[x], str(x)) for x in then)
    if isinstance(then, list | tuple) and isinstance(now, list | tuple):
        pairs = zip(then, now, strict=False)
        return len(then) == len(now) and all(_alike(a, b, name) for a, b in pairs)
    if isinstance(then, str) and isinstance(now, str):
        read = [bool(REFERENCE.fullmatch(text)) for text in (then, now)]
        if all(read) and names_a_secret(name):
            return True
        if any(read) and HIDDEN.search(then + now):
            return True
        if (old := HIDDEN.fullmatch(then)) and (new := HIDDEN.fullmatch(now)):
            # A new password is no new task. Digests under two accounts' keys cannot be compared.
            return then == now or old["account"] != new["account"] or not is_ambiguous(name)
    return then == now or repr(then) == repr(now)  # As text, a NaN equals itself.


def _arguments(settings: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for setting in ARGUMENTS:
        value = settings.get(setting) or {}
        for table in map(_of_wrapper, value) if setting in WRAPPERS else [value]:
            yield from ((setting, name, x) for name, x in table.items())


def _of_wrapper(wrapper: str) -> dict[str, Any]:
    text = wrapper.partition("(")[2].removesuffix(")")
    try:
        return keywords(text)
    except ValueError:  # Building the wrapper reports it. Until then, each part counts alone.
        parts = (x.partition("=") for x in split_at_commas(text))
        return {name.strip(): value.strip(" '\"") for name, _, value in parts}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode("latin-1")
