"""The errors that reach a user as a message instead of a traceback."""

import difflib
import re
import shlex
import subprocess
import urllib.parse
from collections.abc import Iterable

from .platforms import WINDOWS

MARKER = "<secret>"
"""What is stored and shown in place of a secret."""
_SHORTEST_HIDDEN, _SHORTEST_WITHIN_A_WORD, _MOST_HIDDEN = 4, 8, 1000
_HIDDEN: dict[str, str] = {}


class _Discreet(Exception):
    def __str__(self) -> str:
        return scrubbed(super().__str__())


class RunError(_Discreet, RuntimeError):
    """The run could not go on. The command line exits with status 1."""


class ConfigError(_Discreet, ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class CallError(ConfigError):
    """The environments could not follow a callback's `call_envs`."""

    def __init__(self, text: str, method: str = "") -> None:
        super().__init__(text)
        self.method = method


class ProtocolError(ValueError):
    """A message is malformed. It is dropped and counted."""


class VersionError(ProtocolError):
    """A message is from another release of pronk."""

    def __init__(self, release: object) -> None:
        self.theirs = f"pronk {ascii(str(release))[1:-1]:.20}" if release else "an earlier pronk"
        super().__init__(f"the message is from {self.theirs}")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that looks most like `word`, if any does."""
    by_lower = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.65)
    found = found or sorted((x for x in by_lower if len(word) > 2 and word.lower() in x), key=len)
    return by_lower[found[0]] if found else None


def did_you_mean(hint: str | None, otherwise: str = "Check the spelling.") -> str:
    return f"Did you mean {hint!r}?" if hint else otherwise


def hide(secret: str, shown: str = MARKER) -> None:
    """From now on, this process's messages have `shown` in place of this text."""
    if len(secret) >= _SHORTEST_HIDDEN:
        for spelling in (
            secret,
            repr(secret)[1:-1],
            urllib.parse.quote(secret, "", errors="replace"),
        ):
            _HIDDEN[spelling] = shown
    while len(_HIDDEN) > _MOST_HIDDEN:
        del _HIDDEN[next(iter(_HIDDEN))]


def scrubbed(text: str) -> str:
    """The text without the secrets that this process knows of."""
    if not (found := sorted((x for x in list(_HIDDEN) if x in text), key=len, reverse=True)):
        return text
    patterns = (
        re.escape(x) if len(x) >= _SHORTEST_WITHIN_A_WORD else rf"(?<!\w){re.escape(x)}(?!\w)"
        for x in found
    )
    return re.sub("|".join([MARKER, *patterns]), lambda x: _HIDDEN.get(x[0], MARKER), text)


def printable(text: str) -> str:
    """Text from elsewhere, without secrets, and with escapes for what a terminal would act on."""
    text = scrubbed(text)
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def shell_word(path: object) -> str:
    """A path as it must be typed in a command."""
    word = f"./{path}" if str(path).startswith("-") else str(path)
    return subprocess.list2cmdline([word]) if WINDOWS else shlex.quote(word)
