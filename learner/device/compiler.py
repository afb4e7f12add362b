"""Deciding when a run's updates are worth compiling, and getting their pieces compiled code."""

import contextlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from ...config.resolved import Settings
from ...system.child import ChildProcess, module_command
from ...system.locks import folder_lock
from ...system.machine import free_memory
from . import opaque  # noqa: F401  # Compiled code may call its operator.
from .build import PROGRAM
from .compiled import Compiled, Piece, Runner
from .library_cache import LibraryCache

# A run compiles in the background once it has spent the first of these times on updates, and
# expects to spend at least the second.
_SECONDS_SPENT, _SECONDS_LEFT = 15.0, 120.0
_LONGEST_WAIT_SECONDS, _LONGEST_BUILD_SECONDS = 900.0, 3600.0
_POLL_SECONDS = 0.25
_NEEDED_BYTES = 1500 << 20
_RUNS_COMPILER: ContextVar["Compiler | None"] = ContextVar("compiler", default=None)
log = logging.getLogger("pronk")


@contextlib.contextmanager
def compiling(settings: Settings) -> Iterator["Compiler"]:
    """A learner that is made within this context may compile, and no process outlasts it."""
    with contextlib.closing(Compiler(settings)) as compiler:
        token = _RUNS_COMPILER.set(compiler)
        try:
            yield compiler
        finally:
            _RUNS_COMPILER.reset(token)


def runs_compiler() -> "Compiler | None":
    return _RUNS_COMPILER.get()


class Served(Protocol):
    """What the compiler reads of a `Trainer`."""

    compiled: Compiled

    @property
    def family(self) -> str: ...

    def why_not_compiled(self) -> str | None: ...


@dataclass(frozen=True)
class _Build:
    piece: Piece
    child: ChildProcess
    undo: contextlib.ExitStack
    """Closing it ends the child, removes its files and releases the cache's lock."""
    deadline: float


class Compiler:
    """Compiles one piece at a time. The cache's lock extends that to all of a user's runs."""

    def __init__(self, settings: Settings) -> None:
        self._first, self._cache = settings.compile == "first", LibraryCache()
        self._families: dict[Compiled, str] = {}
        self._entries: dict[Piece, Path] = {}
        self._build: _Build | None = None
        self._worthwhile, self._able = self._first, True
        self._announced = self._said_in_use = self._waiting = False
        self._spent = self._next_poll = 0.0
        self._first_fraction: float | None = None
        self.seconds_waited = 0.0

    def serve(self, *trainers: Served) -> None:
        """Take the pieces of each trainer that may be compiled."""
        self._families = {x.compiled: x.family for x in trainers if not x.why_not_compiled()}
        self._entries = {}
        for compiled, family in self._families.items():
            compiled.active = self._first or self._cache.has_any(family)

    def spent(self, seconds: float, fraction_done: float) -> None:
        """Count an update's time. A run without a budget is expected to last as long again."""
        if self._first_fraction is None:
            self._first_fraction = fraction_done
        self._spent, share = self._spent + seconds, fraction_done - self._first_fraction
        left = self._spent * (1 - fraction_done) / share if share > 0 else self._spent
        if self._spent >= _SECONDS_SPENT and left >= _SECONDS_LEFT and not self._worthwhile:
            self._worthwhile = True
            for compiled in self._families:
                compiled.active = True

    def wait(self) -> None:
        """Return once no recorded piece is left to compile, or after a quarter of an hour."""
        start, self._waiting = time.monotonic(), True
        self.poll()
        while self._able and self._lacking() and time.monotonic() < start + _LONGEST_WAIT_SECONDS:
            time.sleep(_POLL_SECONDS)
            self.poll()
        self.close()
        self.seconds_waited += time.monotonic() - start
        self._waiting = self._announced = False

    def poll(self) -> None:
        """Call between updates. It never waits for the compiler."""
        for compiled, family in self._families.items():
            for piece in compiled.pieces.values():
                if piece not in self._entries:
                    self._entries[piece] = self._cache.entry(family, piece.recording.program)
                    self._look_up(piece)
                if piece.in_use and not self._said_in_use:
                    self._said_in_use = True
                    log.info("The update now runs compiled code.")
        if not (self._worthwhile and self._able) or time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        if self._build:
            self._collect(self._build)
        for piece in () if self._build else self._lacking():
            self._look_up(piece)  # Another run may have compiled it meanwhile.
        if not self._build and (lacking := self._lacking()):
            try:
                self._start(lacking[0])
            except OSError as error:
                self._able = False
                log.warning("The update stays uncompiled, and so slower, because %s.", error)

    def close(self) -> None:
        if build := self._build:
            self._build = None
            build.undo.close()

    def _lacking(self) -> list[Piece]:
        """The pieces without code. Those of the most common batches, and the largest, are first."""
        worth = {
            piece: (compiled.updates[piece.kind], len(piece.recording.program))
            for compiled in self._families
            for piece in compiled.pieces.values()
            if compiled.is_common(piece.kind) and not (piece.runner or piece.given_up)
        }
        return sorted(worth, key=worth.__getitem__, reverse=True)

    def _look_up(self, piece: Piece) -> None:
        if flaw := piece.recording.flaw:
            if self._worthwhile:
                piece.give_up(flaw, logging.INFO)
        elif library := self._cache.library(self._entries[piece]):
            try:
                piece.runner = load_library(library)
            except (RuntimeError, AttributeError) as error:
                piece.give_up(f"{library} cannot be loaded: {str(error).splitlines()[0]:.300}")

    def _start(self, piece: Piece) -> None:
        usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
        if not shutil.which(name := os.environ.get("CXX", usual)):
            raise FileNotFoundError(
                f"the C++ compiler {name} is not installed. Install it, or name another in CXX"
            )
        self._cache.create()
        if not self._announced:
            self._announced = True
            meanwhile = "Training waits for that" if self._waiting else "Training goes on meanwhile"
            log.info("The update is being compiled into %s. %s.", self._cache.folder, meanwhile)
        with contextlib.ExitStack() as undo:
            if not undo.enter_context(folder_lock(self._cache.folder)):
                return
            if free_memory() < _NEEDED_BYTES:
                raise OSError(f"compiling needs {_NEEDED_BYTES >> 20:,} MB of free memory")
            undo.callback(shutil.rmtree, draft := self._cache.new_draft(), ignore_errors=True)
            (draft / PROGRAM).write_text(piece.recording.program)
            orders = draft, self._entries[piece], not self._waiting
            child = ChildProcess(module_command("learner.device.build"), orders)
            undo.callback(child.close, patience_seconds=0)
            self._build = _Build(
                piece, child, undo.pop_all(), time.monotonic() + _LONGEST_BUILD_SECONDS
            )

    def _collect(self, build: _Build) -> None:
        """Take the build's result, if it has one."""
        problem = "its process ended"
        with contextlib.suppress(EOFError, OSError):
            if build.child.poll() is None and not build.child.channel.poll():
                if time.monotonic() < build.deadline:
                    return
                problem = "it took more than an hour"
            if build.child.channel.poll():
                problem = build.child.channel.recv()
        self.close()
        self._look_up(build.piece)
        if not (build.piece.runner or build.piece.given_up):
            build.piece.give_up(f"compiling failed: {problem or 'its result is damaged'}")


def load_library(library: Path) -> Runner:
    runners: Any = torch._C._aoti  # pyright: ignore[reportAttributeAccessIssue]
    return runners.AOTIModelContainerRunnerCpu(str(library), 1).run
