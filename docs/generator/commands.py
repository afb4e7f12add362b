"""The page of commands, from their parsers."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from pronk.config.fields import SETTINGS
from pronk.launch.cli.commands import COMMANDS
from pronk.launch.cli.flags import Parser

from .markdown import sentence, setting_link, table

_FUNCTIONS = {
    "train": "train",
    "resume": "resume",
    "eval": "evaluate",
    "sweep": "sweep",
    "export": "export_onnx",
}


class _Declared(Exception):
    pass


class _Recorder(Parser):
    """Stops a command once it has declared its flags."""

    def parse(self, words: Sequence[str]) -> NoReturn:
        raise _Declared


def parser_of(name: str) -> Parser:
    """The command's parser, with all its flags."""
    recorder = _Recorder(prog=f"pronk {name}", add_help=False)
    try:
        COMMANDS[name](recorder, [])
    except _Declared:
        return Parser(prog=recorder.prog, parents=[recorder], add_help=False)
    raise RuntimeError(f"pronk {name} never parsed its command line")


def page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`pronk COMMAND --help` prints the same, and `pronk --version` prints the release. "
        "A default stands in brackets. docs/failures.md#exit-status lists the exit statuses."
    )
    for name, command in COMMANDS.items():
        yield from _command(name, command)


def _command(name: str, command: Callable[..., int]) -> Iterator[str]:
    actions = parser_of(name)._actions
    own = [x for x in actions if not x.dest.startswith("set_")]
    taken = dict.fromkeys(x.dest.removeprefix("set_") for x in actions if x not in own)
    yield f"## pronk {name}"
    yield command.__doc__ or ""
    rows = ([f"`{_usage(x)}`", sentence((x.help or "") % vars(x))] for x in own)
    yield table(["Argument", "Meaning"], rows)
    if taken.keys() == SETTINGS.keys() - {"env"}:
        yield "It also takes [every setting](settings.md) as a flag."
    elif taken:
        yield f"It also takes these settings as flags: {', '.join(map(setting_link, taken))}."
    if function := _FUNCTIONS.get(name):
        yield f"[`{function}`](python.md#{function}) gives the full rules and the result."


def _usage(action: argparse.Action) -> str:
    flags = ", ".join(action.option_strings)
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    return f"{flags} {value}{' ...' * (action.nargs in ('*', '+'))}".strip()
