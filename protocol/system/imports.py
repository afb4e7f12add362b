"""Finding a user's code by its `module:attribute` name."""

import contextlib
import importlib
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..errors import ConfigError, nearest

UNNAMED = "<unnamed>:"
"""Starts the `env` of a run whose environment was a callable that cannot be imported."""
PICKLED: dict[str, bytes] = {}
"""Such callables by name. Every child process on this host is handed them."""


@contextlib.contextmanager
def named(function: Callable[..., Any]) -> Iterator[str]:
    """A name by which this host's processes find the callable while the context lasts."""
    module = getattr(function, "__module__", "")
    name = getattr(function, "__qualname__", "callable")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        yield f"{module}:{name}"
        return
    import cloudpickle

    try:
        data = cloudpickle.dumps(function)
    except Exception as error:
        raise ConfigError(
            f"{name} cannot be sent to the actors: {error}. Have it create what it needs "
            "itself, instead of capturing open files, locks or connections."
        ) from None
    labels = (UNNAMED + name + f"#{number}" * (number > 1) for number in itertools.count(1))
    label = next(label for label in labels if PICKLED.setdefault(label, data) is data)
    try:
        yield label
    finally:
        del PICKLED[label]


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
    if name in PICKLED:
        return pickle.loads(PICKLED[name])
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
