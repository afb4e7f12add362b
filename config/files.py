"""Settings as TOML."""

import json
import logging
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ..system.errors import ConfigError
from ..system.files import decode_text
from .fields import SETTINGS
from .parsing import parse_setting, spelled_plainly
from .redaction import redacted
from .storing import storable, without_secrets
from .upgrade import retired_in, without_retired
from .values import TypedNumber

FORMAT = 1
_SECTIONS = {setting.metadata["section"] for setting in SETTINGS.values()}
_ASSIGNMENT = re.compile(r"""(\s*[\w-]+\s*=\s*)([^\s#"'\[{][^#"']*?)(\s*(?:#.*)?)""")
log = logging.getLogger("pronk")


def read_settings(path: str | Path, *, with_secrets: bool = False) -> dict[str, Any]:
    """The checked settings in a file. A user's file, or an earlier release's, may hold secrets.

    Those are asked for only in order to train, so that is when retired settings are named.
    """
    try:
        settings = parse_settings(Path(path).expanduser().read_bytes(), path, warn=with_secrets)
    except OSError as error:
        raise ConfigError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    return settings if with_secrets else without_secrets(settings)


def parse_settings(data: bytes, path: str | Path, *, warn: bool = False) -> dict[str, Any]:
    try:
        table = spelled_plainly(_parse(_decode(data)))
        if (version := table.pop("format", FORMAT)) != FORMAT:
            raise ConfigError(f"its format is {version!r}; this pronk reads {FORMAT}. Upgrade it.")
        for section in _SECTIONS & table.keys():
            if isinstance(table[section], dict):
                inner = spelled_plainly(table.pop(section))
                if twice := inner.keys() & table.keys():
                    raise ConfigError(f"{min(twice)} is set twice. Remove one.")
                table |= inner
        if warn and (gone := retired_in(table)):
            log.warning("%s has settings that no longer apply: %s.", path, ", ".join(gone))
        return {name: parse_setting(name, x) for name, x in without_retired(table).items()}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def settings_text(settings: Mapping[str, Any]) -> str:
    """TOML that `read_settings` turns back into these settings, apart from their secrets."""
    table = {name: "none" if x is None else x for name, x in storable(settings).items()}
    return tomli_w.dumps({"format": FORMAT} | table)


def _decode(data: bytes) -> str:
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    # Pasted from a web page, the spaces around an equals sign may be non-breaking ones.
    text = re.sub(r"(?m)^([\w\s-]*=\s*)", lambda found: found[1].replace("\xa0", " "), text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str) -> dict[str, Any]:
    """Parse TOML, also where a value such as 10M, True or ppo lacks its quotes."""
    lines = text.split("\n")
    while True:
        try:
            return tomllib.loads("\n".join(lines), parse_float=TypedNumber)
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"line (\d+)", str(error))
            index = int(place[1]) - 1 if place else len(lines) - 1
            bare = _ASSIGNMENT.fullmatch(lines[index])
            # Only a setting's own value is checked afterwards, so only that may be repaired.
            name = next(iter(spelled_plainly({bare[1].strip(" \t="): 0}))) if bare else ""
            if not bare or name not in SETTINGS or "overwrite" in str(error):
                raise ConfigError(
                    f"line {index + 1} ({redacted(lines[index].strip())!r}) is not TOML: {error}. "
                    'Write each setting once, as name = value, with text in "straight quotes".'
                ) from None
            lines[index] = f"{bare[1]}{json.dumps(bare[2])}{bare[3]}"
