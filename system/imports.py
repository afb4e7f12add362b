"""Finding a user's code by its `module:attribute` name."""

import contextlib
import copy
import importlib.util
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import ConfigError, did_you_mean, nearest

UNNAMED = "<unnamed>:"
"""Starts the name of a callable that cannot be imported."""
PICKLED: dict[str, bytes] = {}
"""What only the calling script knows, by name. Every child process is handed these."""


def name_for_good(function: Callable[..., Any]) -> str:
    """A name by which this process and its children find the callable from now on."""
    if name := _importable_name(function):
        return name  # One in __main__ is pickled by `shared`.
    label = UNNAMED + getattr(function, "__qualname__", "callable")
    data = _pickled(function, label)
    labels = (label + f"#{number}" * (number > 1) for number in itertools.count(1))
    return next(label for label in labels if PICKLED.setdefault(label, data) == data)


@contextlib.contextmanager
def named(function: Callable[..., Any]) -> Iterator[str]:
    """Like `name_for_good`, but only within the context, as a callable may capture much data."""
    known = set(PICKLED)
    name = name_for_good(function)
    try:
        yield name
    finally:
        if name not in known:
            PICKLED.pop(name, None)


@contextlib.contextmanager
def shared(names: Iterable[str]) -> Iterator[None]:
    """Let children find what the calling script defined or registered under these names."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    found: dict[str, Any] = {}
    for name in names:
        if name.startswith("__main__:"):
            found[name] = import_callable(name)
        elif spec := find_spec(registry, name):
            found[name] = spec = copy.copy(spec)
            if str(spec.entry_point).startswith("__main__:"):
                spec.entry_point = import_callable(spec.entry_point)
    PICKLED.update({name: _pickled(thing, name) for name, thing in found.items()})
    try:
        yield
    finally:
        for name in found:
            PICKLED.pop(name, None)


def find_spec(registry: Mapping[str, Any], name: str) -> Any:
    """Gymnasium's entry for an id, or its newest one for an id without a version."""
    versions = [spec for spec in registry.values() if spec.id.rpartition("-v")[0] == name]
    return registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def _importable_name(function: Callable[..., Any]) -> str | None:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is function else None


def _pickled(thing: object, name: str) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(thing)
    except Exception as error:
        raise ConfigError(
            f"{name.removeprefix(UNNAMED)} cannot be sent to the actors: {error}. Have it create "
            "what it needs itself, instead of capturing open files, locks or connections."
        ) from None


def look_in_working_directory(module: str) -> None:
    """A run folder is searched only for a module found nowhere else. It may come from a
    stranger, whose files could otherwise stand in for any library that is not installed."""
    here, top = Path.cwd(), module.partition(".")[0]
    places = "", "checkpoints/", "seed-*/checkpoints/"
    is_run = any(any(here.glob(f"{place}*.safetensors")) for place in places)
    if str(here) not in sys.path and not (
        is_run and (top in sys.modules or importlib.util.find_spec(top))
    ):
        sys.path.append(str(here))


def import_module(name: str) -> ModuleType:
    """Import a module, also from the working directory."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ConfigError(
            f"{name!r} is not a module's name. For the file my_env.py in the working "
            "directory, write my_env:NAME."
        )
    look_in_working_directory(name)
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
    require_findable([name], "this command")
    found: Any = import_module(module)
    for attribute in path.split("."):
        if not hasattr(found, attribute):
            hint = nearest(attribute, dir(found))
            raise ConfigError(f"{module} has no {attribute!r}. {did_you_mean(hint)}")
        found = getattr(found, attribute)
    if not callable(found):
        raise ConfigError(f"{name} is a {type(found).__name__}. Name a class or a function.")
    return found


def find_part(setting: str, name: str, built_in: Mapping[str, Any], base: type) -> Any:
    """The class that a setting such as `memory` names."""
    kind = built_in.get(name) or import_callable(name)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        home = base.__module__.split(".")[1]
        raise ConfigError(f"{setting} is {name}. Name a subclass of pronk.{home}.{base.__name__}.")
    return kind


def require_findable(names: Iterable[str], purpose: str) -> None:
    """Refuse a callable that only another program knew."""
    main = vars(sys.modules["__main__"])
    here = {*PICKLED, *(f"__main__:{name}" for name in main)}
    require_importable([x for x in names if here.isdisjoint([x, x.partition(".")[0]])], purpose)


def require_importable(names: Iterable[str], purpose: str) -> None:
    for name in names:
        if name.startswith((UNNAMED, "__main__:")):
            raise ConfigError(
                f"The run uses a Python callable ({name.partition(':')[2]}) with no importable "
                f"name, which {purpose} needs. Put it in a module and name it as module:callable."
            )
