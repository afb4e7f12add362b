"""With this folder on PYTHONPATH, every Python process lacks what macOS or Windows lacks.

Calls in `os` are gone for everyone. The rest is hidden only from pronk, since libraries such as
psutil and subprocess have their own code for each system, and here they need that for Linux.
"""

import builtins
import os
import shutil  # noqa: F401 (It decides on import which calls of `os` it may use.)
import sys
import types

_CALLS = (
    "fork forkpty killpg setpgid getpgid setsid nice sched_getaffinity sched_setaffinity "
    "pread pwrite symlink"
)
_MODULES = {"fcntl", "resource", "pwd", "grp", "termios"}
_HIDDEN = {
    "os": {"getuid", "geteuid", "readlink", "uname", "O_DIRECTORY", "O_NOFOLLOW", "WNOHANG"},
    "signal": {"SIGHUP", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGCONT", "SIGSTOP", "SIGALRM"},
    "mmap": {"PROT_READ", "PROT_WRITE", "MAP_SHARED"},
    "socket": {"AF_UNIX"},
}
_import = builtins.__import__


def _is_pronk(namespace):
    return (namespace.get("__package__") or "").startswith("pronk.")


class _Lacking(types.ModuleType):
    def __getattr__(self, name):
        if name in _HIDDEN[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r} here")
        return getattr(sys.modules[self.__name__], name)


def _import_less(name, globals=None, locals=None, fromlist=(), level=0):
    module = _import(name, globals, locals, fromlist, level)
    if level or not globals or not _is_pronk(globals):
        return module
    if name in _MODULES:
        raise ModuleNotFoundError(f"No module named {name!r} here")
    return _Lacking(name) if name in _HIDDEN else module


def _refuse(event, arguments):
    if event not in ("open", "os.listdir", "ctypes.dlsym"):
        return
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pathlib", "ctypes")):
        frame = frame.f_back
    if _is_pronk(frame.f_globals):
        if event == "ctypes.dlsym":
            raise AttributeError(f"There is no function {arguments[1]} here")
        if str(arguments[0]).startswith(("/proc/", "/sys/", "/dev/shm/")):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])
        if event == "open" and not isinstance(arguments[0], int) and os.path.isdir(arguments[0]):
            raise PermissionError(13, "Permission denied", arguments[0])


for _name in _CALLS.split():
    delattr(os, _name)
builtins.__import__ = _import_less
sys.addaudithook(_refuse)
