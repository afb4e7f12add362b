"""Which code a stored run may name. docs/sharing.md states the rule.

A run folder may come from a stranger, so the rule holds for every folder.
"""

import functools
import importlib.metadata
import importlib.util
import itertools
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from .errors import ConfigError
from .imports import PICKLED, UNNAMED, import_callable, import_module, look_in_working_directory

SEEDS = "seeds.json"
"""Marks a folder that holds a run for each of several seeds."""
_ENV_PACKAGES = {"gymnasium", "gym", "pettingzoo"}
_ENV_CLASSES = {"Env", "VectorEnv", "AECEnv", "ParallelEnv"}  # Wrappers derive from these too.
Origin = Literal["the standard library", "pronk", "the run folder", "a package", "own"]


@dataclass(frozen=True)
class Trust:
    folder: Path | None
    allow: frozenset[str]

    @staticmethod
    def of(run: str | Path, allow: Iterable[str] | str) -> "Trust":
        """`run` is a run folder or a checkpoint. `allow` holds modules, perhaps with commas."""
        path = Path(os.path.abspath(Path(run).expanduser()))
        if path.is_file():
            if path.parent.name in ("checkpoints", "snapshots"):
                path = path.parent.parent
            else:  # A lone file may lie among the user's own code, where they work.
                path = None if Path.cwd().is_relative_to(path.parent) else path.parent
        if path and (path.parent / SEEDS).is_file():
            path = path.parent  # A seed's parent folder came from the same source.
        return Trust(path, allowed_modules(allow))

    def holds(self, file: str) -> bool:
        """Whether a file lies in the run folder, by its name or by where its links lead."""
        return self.folder is not None and any(
            Path(where(os.path.expanduser(file))).is_relative_to(where(self.folder))
            for where in (os.path.abspath, os.path.realpath)
        )

    def check_parts(self, names: Iterable[str]) -> None:
        """For a network, a memory and the like, to which the stored run gives no arguments."""
        for name in names:
            if not _is_callers(name):
                self._callable(name)

    def check_environment(self, name: str, arguments: dict[str, Any]) -> None:
        """For an environment or a wrapper, to which the stored run also gives arguments."""
        module, colon, path = name.partition(":")
        if not colon or _is_callers(name):
            return
        if not all(map(str.isidentifier, module.split("."))):
            return  # It names no module.
        self._check_import(name)
        if module != "__main__" and not hasattr(import_module(module), path.partition(".")[0]):
            return  # An id that the module registers.
        function, home, origin = self._callable(name)
        if origin == "a package" and not _is_env_class(function) and not _suits_environments(home):
            self._refuse(name, f"{home} is neither an environment package nor your own code", home)
        if origin == "a package" and not _is_env_class(function):
            for argument in arguments.values():  # gymnasium:make, for one, imports what it is told.
                self._check_import(str(argument))
            if "id" in arguments:
                self.check_environment(str(arguments["id"]), {})

    def _callable(self, name: str) -> tuple[Any, str, Origin]:
        """The callable, the module that really defines it, and where that comes from."""
        module, _, path = name.partition(":")
        self._check_import(name)
        if "__" in path:
            self._refuse(name, "it reaches into an object's internals", None)
        function = import_callable(name)
        while isinstance(function, functools.partial):
            function = function.func
        home = str(getattr(function, "__module__", None) or "builtins")
        exported = path in getattr(sys.modules[module], "__all__", ())
        if self._allows(home) or (self._allows(module) and exported):
            return function, home, "own"
        origin = self._origin(home, getattr(sys.modules.get(home), "__file__", None))
        if origin not in ("a package", "own"):
            self._refuse(name, f"it is defined in {home}, which is part of {origin}", home)
        return function, home, origin

    def _check_import(self, name: str) -> None:
        """Importing runs code too, so each level of a package is placed before it is imported."""
        module, colon, _ = name.partition(":")
        parts = module.split(".")
        if not colon or self._allows(module) or not all(map(str.isidentifier, parts)):
            return
        if module == "__main__":
            return  # It is running already.
        if "__main__" in parts:
            self._refuse(name, "importing it would start a program", module)
        look_in_working_directory(module)
        for level in itertools.accumulate(parts, lambda left, right: f"{left}.{right}"):
            if (spec := importlib.util.find_spec(level)) is None:
                return  # The import says that it is missing.
            if spec.origin and (origin := self._origin(level, spec.origin)) not in (
                "a package",
                "own",
            ):
                self._refuse(name, f"{level} is part of {origin}", module)
            if spec.submodule_search_locations is None:
                return

    def _origin(self, module: str, file: str | None) -> Origin:
        top = module.partition(".")[0]
        if top == "pronk":
            return "pronk"
        if file is None or not os.path.isabs(file):
            return "own" if top == "__main__" else "the standard library"
        if {"site-packages", "dist-packages"} & set(Path(file).parts):
            if self.holds(file) and not self.holds(sys.prefix):
                return "the run folder"
            return "own" if any(map(_is_from_source, _distributions(top))) else "a package"
        if Path(file).resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
            return "the standard library"
        return "the run folder" if self.holds(file) else "own"

    def _allows(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{allowed}.") for allowed in self.allow)

    def _refuse(self, name: str, why: str, module: str | None) -> NoReturn:
        remedy = f" If you trust the run, add --allow {module} (in Python, allow=[{module!r}])."
        raise ConfigError(
            f"The stored run names {name}, which would run code, and {why}.{remedy * bool(module)}"
        )


def allowed_modules(allow: Iterable[str] | str) -> frozenset[str]:
    texts = [allow] if isinstance(allow, str) else allow
    return frozenset(name.strip() for text in texts for name in text.split(","))


def _is_callers(name: str) -> bool:
    """Whether it can only be something that this very process has handed over."""
    return name in PICKLED or name.startswith(UNNAMED)


def _is_env_class(function: Any) -> bool:
    return isinstance(function, type) and any(
        (base.__module__.partition(".")[0] in _ENV_PACKAGES and base.__name__ in _ENV_CLASSES)
        or (base.__module__, base.__name__) == ("torch.nn.modules.module", "Module")
        for base in function.__mro__
    )


def _suits_environments(module: str) -> bool:
    """Whether its package is, or always requires, one of the environment libraries."""
    top = module.partition(".")[0]
    needs = [need for package in _distributions(top) for need in package.requires or ()]
    names = {re.split(r"[^\w.-]", need)[0].lower() for need in needs if "extra" not in need}
    return not _ENV_PACKAGES.isdisjoint({top, *names})


def _is_from_source(package: importlib.metadata.Distribution) -> bool:
    """Whether it was installed from a path or a git URL. All of conda's packages claim to be."""
    source = json.loads(package.read_text("direct_url.json") or "{}")
    by_conda = "conda" in (package.read_text("INSTALLER") or "")
    return not by_conda and ("dir_info" in source or "vcs_info" in source)


@functools.cache
def _distributions(top: str) -> list[importlib.metadata.Distribution]:
    try:
        return [importlib.metadata.distribution(top)]  # Searching them all takes a second.
    except importlib.metadata.PackageNotFoundError:
        names = importlib.metadata.packages_distributions().get(top, [])
        return [importlib.metadata.distribution(name) for name in names]
