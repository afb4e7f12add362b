"""Finding a user's code by its `module:attribute` name."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from ._config import Config
from ._errors import ConfigError
from ._values import nearest

UNNAMED = "<unnamed>:"
"""Starts the `env` of a run whose environment was a callable that cannot be imported."""


def import_module(name: str) -> ModuleType:
    """Import a module, also from the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ConfigError(
            f"{name!r} is not a module's name. For the file my_env.py in the working "
            "directory, write my_env:NAME."
        )
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The user's module was found, and its own import failed.
        raise ConfigError(
            f"There is no module {name!r} in {os.getcwd()} or on the Python path. "
            "Check its name, or run pronk from its folder."
        ) from None


def import_callable(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = import_module(module)
    for attribute in path.split("."):
        if not hasattr(found, attribute):
            hint = nearest(attribute, dir(found))
            raise ConfigError(f"{module} has no {attribute!r}. Did you mean {hint!r}?")
        found = getattr(found, attribute)
    if not callable(found):
        raise ConfigError(f"{name} is a {type(found).__name__}. Name a class or a function.")
    return found


def require_importable(env: str, purpose: str) -> None:
    if env.startswith(UNNAMED):
        raise ConfigError(
            f"The environment is a Python callable ({env.removeprefix(UNNAMED)}) with no "
            f"importable name, which {purpose} needs. Put it in a module and name it as "
            "module:callable."
        )


def user_modules(config: Config) -> set[str]:
    """The modules that these settings would have a pool import."""
    names = [config.env, config.network, *config.wrappers]
    heads = (name.partition("(")[0] for name in names)
    return {head.partition(":")[0] for head in heads if ":" in head}
