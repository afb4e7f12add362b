"""The `pronk` command."""

import errno
import os
import sys
import traceback
from typing import NoReturn

from ...system import RELEASE
from ...system.errors import ConfigError, RunError, did_you_mean, nearest, printable, scrubbed
from ...system.signals import Interrupted, Stopped
from .commands import COMMANDS
from .flags import Parser

# What these commands print is only progress. Their result lies elsewhere.
_ONLY_INFORM = (["train"], ["resume"], ["actors"])


def run(words: list[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        if not words or words[0] in ("-h", "--help", "help"):
            print("usage: pronk COMMAND ...    (pronk COMMAND --help says more)\n")
            print("\n".join(f"  {name:8}{command.__doc__}" for name, command in COMMANDS.items()))
            return 0 if words else 2
        if words[0] == "--version":
            print(f"pronk {RELEASE}")
            return 0
        if (command := COMMANDS.get(words[0])) is None:
            hint = did_you_mean(nearest(words[0], COMMANDS), "pronk --help lists them.")
            raise ConfigError(f"There is no command {words[0]!r}. {hint}")
        return command(Parser(prog=f"pronk {words[0]}", description=command.__doc__), words[1:])
    except (ConfigError, RunError) as error:
        print(printable(str(error) if "\n" in str(error) else f"pronk: {error}"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except Interrupted as interruption:
        return 128 + interruption.number
    except Stopped as stop:
        return stop.status
    except KeyboardInterrupt:
        return 130


def main() -> NoReturn:
    words, sys.argv[1:] = sys.argv[1:], []  # An environment may read the command line.
    _open_closed_streams()
    sys.excepthook = _print_traceback
    status = None
    try:
        status = run(words)
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more on its way out.
        if error.errno == errno.EPIPE:  # A reader such as `head` has all that it wants.
            status = status or 0
        elif status is None or words[:1] not in _ONLY_INFORM:
            print(f"pronk: Cannot write the output: {error.strerror}.", file=sys.stderr)
            status = status or 1
    sys.exit(status)


def _print_traceback(_kind: object, error: BaseException, _trace: object) -> None:
    """An environment's own error may quote its arguments, secrets included."""
    print(scrubbed("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _open_closed_streams() -> None:
    """Open the null device for each standard stream that is closed.

    Otherwise the next file to be opened would take its descriptor, and receive what is printed.
    """
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
