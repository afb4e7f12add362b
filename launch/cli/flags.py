"""The command line's flags. Those for settings are made from `Config`'s fields."""

import argparse
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from ...config.durations import in_seconds
from ...config.fields import DURATIONS, SETTINGS, TABLES, WRAPPERS
from ...config.files import read_settings
from ...config.parsing import OTHER_NAMES, check_name, parse_setting, spelled_plainly
from ...config.redaction import redacted
from ...config.references import overridden
from ...config.setting import FROM_PRESET
from ...config.settings import Config, with_stored
from ...config.upgrade import RETIRED
from ...config.values import AmbiguousError, positive, refuse_doubtful_arguments
from ...system.errors import ConfigError, nearest

_LISTS = (*WRAPPERS, "log_info", "limit", "hosts", "critic_only")


class Parser(argparse.ArgumentParser):
    """Takes dashes or underscores, and answers a mistake with one line."""

    def __init__(self, **options: Any) -> None:
        layout = functools.partial(argparse.HelpFormatter, max_help_position=32, width=100)
        super().__init__(allow_abbrev=False, formatter_class=layout, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is a value

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        known = self._option_string_actions
        words = [_plain_flag(word) for word in words]
        redacted(words)  # A word in the wrong place is quoted in an error, without its secret.
        for word in words:
            flag = word.partition("=")[0]
            if re.match(r"--?[a-z]", flag) and flag not in known:
                name = flag.lstrip("-").replace("-", "_")
                if name.removeprefix("no_") in RETIRED:
                    check_name(name.removeprefix("no_"))
                hint = nearest(name, {x.lstrip("-").replace("-", "_") for x in known})
                hint = OTHER_NAMES.get(name, hint) if "--gamma" in known else hint
                advice = f" Did you mean --{hint.replace('_', '-')}?" if hint else ""
                self.error(f"There is no flag {flag}.{advice}")
        return self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        end = "" if message.endswith(("?", ".")) else "."
        raise ConfigError(f"{message[0].upper()}{message[1:]}{end} See {self.prog} --help.")

    def number(self, flag: str, kind: type, text: str, default: float | None = None) -> None:
        """A flag that is no setting, and takes a positive number."""
        shown = text if default is None else f"{text} ({default:,})"
        self.add_argument(flag, type=_positive(kind), default=default, metavar="N", help=shown)

    def duration(self, flag: str, text: str) -> None:
        """A flag that is no setting, and takes a length of time."""
        self.add_argument(flag, type=_positive(float, in_seconds), metavar="TIME", help=text)

    def allow(self, whose: str) -> None:
        text = f"trust this module if {whose} names it"
        self.add_argument("--allow", action="append", default=[], metavar="MODULE", help=text)

    def envs(self) -> None:
        self.add_argument("env", metavar="ENV", nargs="*", help=SETTINGS["env"].metadata["help"])

    def switch(self, flag: str, text: str) -> None:
        self.add_argument(flag, action="store_true", help=text)

    def settings(self, names: Iterable[str], *, config_file: bool = False) -> None:
        groups: dict[str, Any] = {}
        if config_file:
            self.add_argument(
                "--config", metavar="FILE", help="settings in TOML; flags override it"
            )
        for name in names:
            setting = SETTINGS[name]
            section, text = setting.metadata["section"], setting.metadata["help"]
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            flag = "--" + name.replace("_", "-")
            options: dict[str, Any] = {"dest": f"set_{name}", "default": argparse.SUPPRESS}
            if setting.type is bool:
                groups[section].add_argument(flag, action="store_true", help=text, **options)
                negative = f"--no-{flag[2:]}"
                self.add_argument(negative, action="store_false", help=argparse.SUPPRESS, **options)
                continue
            if choices := _choices(setting.type):
                text += f": {', '.join(choices)}"
            elif (
                isinstance(setting.default, str | int | float)
                and setting.default is not FROM_PRESET
            ):
                text += f" ({setting.default})"
            options |= {"action": "append"} if name in (*_LISTS, *TABLES) else {}
            metavar = "TIME" if name in DURATIONS else _metavar(setting.type)
            groups[section].add_argument(flag, metavar=metavar, help=text, **options)


def chosen_config(arguments: argparse.Namespace) -> Config:
    path = arguments.config
    names = read_settings(path).keys() if path else set()
    of_a_run = names >= {"preset", "checkpoint_seconds", "stall_seconds", "unroll_steps"}
    typed = {key[4:] for key in vars(arguments) if key.startswith("set_")}
    return with_stored(Config(**chosen_settings(arguments)), names - typed if of_a_run else ())


def chosen_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings file, overridden by the flags."""
    values = vars(arguments)
    settings = read_settings(values["config"], with_secrets=True) if values.get("config") else {}
    flags = {key[4:]: flag_value(key[4:], x) for key, x in values.items() if key.startswith("set_")}
    settings = overridden(settings, flags)
    return settings | ({"env": values["env"]} if values.get("env") else {})


def flag_value(name: str, typed: Any) -> Any:
    """Repeats of a flag in _LISTS or TABLES add up."""
    if name in TABLES:
        return {key: x for text in typed for key, x in parse_setting(name, text).items()}
    value = parse_setting(name, ",".join(typed) if name in _LISTS else typed)
    for wrapper in value if name in WRAPPERS else ():
        try:
            refuse_doubtful_arguments(wrapper.partition("(")[2].removesuffix(")"))
        except AmbiguousError as readings:
            raise ConfigError(f"In the wrapper {wrapper}, {readings}.") from None
    return value


def _plain_flag(word: str) -> str:
    flag, equals, value = word.partition("=")
    if not re.fullmatch(r"--[\w-]+", flag):
        return word
    return "--" + next(iter(spelled_plainly({flag[2:]: None}))).replace("_", "-") + equals + value


def _positive(
    kind: type, read: Callable[[str, str], Any] = lambda _, text: text
) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return positive("it", kind, read("it", text))
        except ConfigError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _choices(kind: Any) -> tuple[str, ...]:
    options = [kind] if get_origin(kind) is Literal else get_args(kind)
    words = [
        word for option in options if get_origin(option) is Literal for word in get_args(option)
    ]
    return tuple(words) if len(words) > 1 else ()


def _metavar(kind: Any) -> str:
    if get_origin(kind) in (tuple, dict):
        return "A,B" if get_origin(kind) is tuple else "K=V,K=V"
    kinds = get_args(kind) or (kind,)
    return "N" if int in kinds else "X" if float in kinds else "NAME"
