"""The errors that reach a user as a message instead of a traceback."""

import difflib
import shlex
from collections.abc import Iterable


class RunError(RuntimeError):
    """The run could not go on. The command line exits with status 1."""


class ConfigError(ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class CallError(ConfigError):
    """The environments could not follow a callback's `call_envs`."""

    def __init__(self, text: str, method: str = "") -> None:
        super().__init__(text)
        self.method = method


class ProtocolError(ValueError):
    """A message is malformed. It is dropped and counted."""


class VersionError(ProtocolError):
    """A message is of another protocol version."""

    def __init__(self, theirs: object) -> None:
        super().__init__(f"the message is of protocol {theirs!r:.20}")
        self.theirs = f"{theirs!r:.20}"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that looks most like `word`, if any does."""
    by_lower = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.65)
    found = found or sorted((x for x in by_lower if len(word) > 2 and word.lower() in x), key=len)
    return by_lower[found[0]] if found else None


def did_you_mean(hint: str | None, otherwise: str = "Check the spelling.") -> str:
    return f"Did you mean {hint!r}?" if hint else otherwise


def printable(text: str) -> str:
    """Text from elsewhere, with whatever a terminal would act on written out as an escape."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def shell_word(path: object) -> str:
    """A path as it must be typed in a command."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
