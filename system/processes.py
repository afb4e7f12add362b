"""Making sure that processes end when they should."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any, NoReturn

import psutil

from .platforms import LINUX, WINDOWS

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36


def _prctl(option: int, value: int | bytes) -> None:
    if LINUX:
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def die_with_parent(parent: int) -> None:
    """Have this process killed when its parent ends. Only Linux can do this."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def name_process(name: str) -> None:
    """The name that ps and top show."""
    _prctl(_PR_SET_NAME, name.encode())


def lower_priority() -> None:
    with contextlib.suppress(psutil.Error):
        me = psutil.Process()
        me.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if sys.platform == "win32" else me.nice() + 10)


def apart_from_terminal() -> dict[str, Any]:
    """Options of Popen for a child that leads a group of its own, and so gets no Ctrl-C."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"process_group": 0}


class Terminated(BaseException):
    """SIGTERM, as an exception that no `except Exception` in an environment swallows."""


_terminated = threading.Event()


def unwind_on_sigterm() -> None:
    def unwind(_number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _terminated.set()
        raise Terminated

    signal.signal(signal.SIGTERM, unwind)


def unwind_if_terminated() -> None:
    """Raise `Terminated` again, since a finaliser or a bare `except` may have swallowed it."""
    if _terminated.is_set():
        raise Terminated


def terminate_self() -> None:
    """From any thread, have the main thread handle a SIGTERM."""
    if WINDOWS:
        signal.raise_signal(signal.SIGTERM)  # There, os.kill would end the process on the spot.
    else:
        os.kill(os.getpid(), signal.SIGTERM)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_group(leader: int) -> None:
    """Kill a process group. Windows has none, and there a child's job object does this."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def kill_own_family() -> NoReturn:
    """End this process at once, with all that it started."""
    kill_all(descendants(os.getpid()))
    kill_group(os.getpid())
    os._exit(1)


def kill_marked(mark: str) -> None:
    """Kill the processes that have this environment variable, wherever they have gone.

    This finds an orphan that has left its group. Linux's fork server adopts its actors' orphans
    instead, and on Windows none can leave its job.
    """
    for process in () if LINUX or WINDOWS else psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if mark in process.environ():
                process.kill()


def describe_exit(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
    # Windows reports a crash by a large code, which is known by its hexadecimal form.
    return f"exited with code {code if code < 1 << 16 else f'0x{code:08X}'}"
