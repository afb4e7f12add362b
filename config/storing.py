"""Settings in the forms in which they are shown, stored and sent."""

from collections.abc import Mapping
from typing import Any

from .fields import TABLES, WRAPPERS
from .redaction import redacted, with_arguments
from .values import storable_table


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
