"""The errors that reach a user as a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class RunError(RuntimeError):
    """The run could not go on. The command line exits with status 1."""


class ConfigError(ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class ProtocolError(ValueError):
    """A message is malformed. It is dropped and counted."""


class VersionError(ProtocolError):
    """A message is of another protocol version."""

    def __init__(self, theirs: object) -> None:
        super().__init__(f"the message is of protocol {theirs!r:.20}")
        self.theirs = f"{theirs!r:.20}"


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that looks most like `word`."""
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]
