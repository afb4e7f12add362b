"""The page of settings, from the fields' help, bounds and docstrings."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from pronk.config.fields import SETTINGS, Fields
from pronk.config.setting import FROM_PRESET
from pronk.config.values import describe

from .markdown import sentence, shown
from .source import definition, docstring

_BOUNDS = {"least": "at least", "above": "above", "most": "at most"}


def page() -> Iterator[str]:
    yield "# All settings"
    yield (
        "Each setting is a flag with dashes, a key in a settings file and a keyword in Python. "
        "docs/settings.md shows how to give them."
    )
    source = {}
    for group in Fields.__bases__:
        file = group.__module__.removeprefix("pronk.").replace(".", "/")
        source |= definition(f"{file}.py", group.__name__).members
    for section, settings in itertools.groupby(SETTINGS.values(), lambda x: x.metadata["section"]):
        yield f"## {section.capitalize()} settings"
        for setting in settings:
            yield f"### `{setting.name}`"
            yield f"{sentence(setting.metadata['help'])} {_facts(setting)}"
            yield docstring(source[setting.name])


def _facts(setting: dataclasses.Field[Any]) -> str:
    """The flag, the values that it takes, and the default."""
    flag, rules = setting.name.replace("_", "-"), setting.metadata
    if setting.type is bool:
        usage = f"`--{flag}` turns it on, and `--no-{flag}` off"
    else:
        kind = re.sub(r" \(such as .*?\)", "", describe(setting.type))
        kind = kind.replace("a list, each item text", "a list of names")
        limits = [f"{words} {shown(rules[key])}" for key, words in _BOUNDS.items() if key in rules]
        name = "`ENV`" if flag == "env" else f"`--{flag}`"
        usage = f"{name} takes {kind.replace(' or ', ', ', max(0, kind.count(' or ') - 1))}"
        usage += f" ({', '.join(limits)})" if limits else ""
    if setting.default is FROM_PRESET:
        return f"{usage}. The default is [the preset's](presets.md)."
    if setting.default in (None, "", (), dataclasses.MISSING):
        return f"{usage}."
    return f"{usage}. The default is {shown(setting.default)}."
