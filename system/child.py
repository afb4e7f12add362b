"""Child processes: each is tied to its parent, has a capped log, and is ended in stages.

A child's standard input is one end of a socket pair. Its orders come that way, so that no key shows
in a command line, and it ends when that closes. This holds through ssh and srun too.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from . import processes
from .errors import scrubbed
from .imports import PICKLED

GRACE_SECONDS = 2.0
"""How long a process has to close its environments before it is killed."""
_LOG_BYTES = 4 << 20
_ONE_THREAD_NO_GPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def module_command(module: str) -> list[str]:
    """Run one of our modules. -P keeps a user's file named like a library from shadowing it."""
    return [sys.executable, "-P", "-m", f"pronk.{module}"]


class ChildProcess:
    """Starts at once. Whoever owns it calls `poll` now and then, and `close` in the end."""

    def __init__(
        self,
        command: Sequence[str],
        orders: object,
        log: Path | None = None,
        *,
        learner: bool = False,
    ) -> None:
        """Only a `learner` may have threads and see the GPUs."""
        self.started = time.monotonic()
        self.channel, theirs = Pipe()
        self._log = open(log, "a+b") if log else tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=os.environ | ({} if learner else _ONE_THREAD_NO_GPU),
                process_group=0,  # Ctrl-C is for the learner, which saves and then ends the rest.
            )
        self.pid = self._process.pid
        self.send(([os.path.abspath(folder) for folder in sys.path], os.getcwd(), PICKLED, orders))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `poll` reports a child that has ended.
            self.channel.send(message)

    def poll(self, wait_seconds: float = 0.0) -> int | None:
        """Its exit code, once it has ended."""
        trim_log(self._log)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(wait_seconds)

    def output(self) -> str:
        return log_tail(self._log)

    def kill(self) -> None:
        self._process.kill()

    def close(self, patience_seconds: float = GRACE_SECONDS + 1) -> None:
        """Ask it to end, wait, and then kill it with all that it started."""
        if self.channel.closed:
            return
        family = processes.descendants(self.pid) if self.poll() is None else []
        self.channel.close()
        self.poll(patience_seconds)
        processes.kill_group(self.pid)
        processes.kill_all(family)
        self._process.wait()
        self._log.close()


class Restarts:
    """When to start a child again after it has ended, and when to give up."""

    def __init__(self, stable_seconds: float, most: int = 5) -> None:
        self._stable_seconds, self._most = stable_seconds, most
        self.in_a_row = 0
        self._due = 0.0

    @property
    def exhausted(self) -> bool:
        return self.in_a_row >= self._most

    @property
    def due(self) -> bool:
        return not self.exhausted and time.monotonic() >= self._due

    def ended(self, started: float) -> str:
        """Count the end of a child that started then. Return a sentence on what follows."""
        now = time.monotonic()
        self.in_a_row = self.in_a_row + 1 if now - started < self._stable_seconds else 0
        pause = min(60.0, 0.2 * 2**self.in_a_row)
        self._due = now + pause
        if self.exhausted:
            return f"It has failed {self.in_a_row} times in a row, and is not started again."
        return f"It is started again in {pause:.0f} s." if pause > 1 else "It is started again."


def trim_log(log: IO[bytes]) -> None:
    """Keep a process that prints at every step from filling the disk."""
    with contextlib.suppress(OSError):
        if os.fstat(log.fileno()).st_size > _LOG_BYTES:
            kept = log_tail(log, _LOG_BYTES // 4)
            os.ftruncate(log.fileno(), os.lseek(log.fileno(), 0, os.SEEK_SET))
            os.write(log.fileno(), f"[earlier output was cut]\n{kept}\n".encode())


def log_tail(log: IO[bytes], size: int = 2000) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - size)
    return os.pread(log.fileno(), size, start).decode(errors="replace").strip()


class _Scrubbing:
    """A text stream that leaves out secrets, which tracebacks and users' prints may hold."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(scrubbed(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def receive_orders(name: str) -> tuple[Connection, Any]:
    """In the child: take on the parent's import path. Return the channel and the orders."""
    processes.name_process(name)
    sys.stdout, sys.stderr = _Scrubbing(sys.stdout), _Scrubbing(sys.stderr)
    channel = Connection(os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    try:
        path, directory, pickled, orders = channel.recv()
    except EOFError:
        sys.exit(1)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    PICKLED.update(pickled)
    with contextlib.suppress(OSError):  # Another host may not have it.
        os.chdir(directory)
    return channel, orders


def end_with_parent(channel: Connection, grace_seconds: float = GRACE_SECONDS) -> None:
    """In the child: when the channel closes, get a SIGTERM, and be killed if that is not enough."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            channel.recv_bytes()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds)
        processes.kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def as_child(name: str, grace_seconds: float = GRACE_SECONDS) -> Iterator[tuple[Connection, Any]]:
    """The whole life of a child that does one job. SIGTERM unwinds it, so that it cleans up."""
    channel, orders = receive_orders(name)
    processes.unwind_on_sigterm()
    with contextlib.suppress(processes.Terminated, BrokenPipeError):
        end_with_parent(channel, grace_seconds)
        yield channel, orders
    sys.stdout.flush()
    processes.kill_group(os.getpid())  # It has sent its answer, and leaves nothing behind.
