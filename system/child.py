"""Child processes: each is tied to its parent, has a capped log, and is ended in stages.

A child's standard input is one end of a channel. Its orders come that way, so that no key shows
in a command line, and it ends when that closes. This holds through ssh and srun too.
"""

import contextlib
import mmap
import os
import queue
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from . import processes
from .channel import Channel, inherited_channel, new_channel
from .errors import scrubbed
from .imports import PICKLED
from .jobs import enter_own_job

GRACE_SECONDS = 2.0
"""How long a process has to close its environments before it is killed."""
FROM_PARENT: queue.SimpleQueue[Any] = queue.SimpleQueue()
"""In a child that ends with its parent: the few messages that follow its orders."""
_LOG_BYTES = 4 << 20
_OWN_GPUS = "PRONK_GPUS"  # In a child, this holds what CUDA_VISIBLE_DEVICES was at first.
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
        """Only a `learner` may use several threads and see the GPUs."""
        self.started = time.monotonic()
        self._log = open(log, "a+b") if log else tempfile.TemporaryFile()  # noqa: SIM115
        self._mark = f"PRONK_CHILD_{secrets.token_hex(8).upper()}"
        self._family: list[psutil.Process] = []
        variables = {self._mark: "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        if not learner:
            gpus = os.environ.get(_OWN_GPUS, os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
            variables |= _ONE_THREAD_NO_GPU | {_OWN_GPUS: gpus}
        with new_channel() as (self.channel, theirs):
            self._process = subprocess.Popen(
                command,
                stdin=theirs,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | variables,
                # Ctrl-C is for the learner, which saves and then ends the rest.
                **processes.apart_from_terminal(),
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

    def ask_to_end(self) -> None:
        """This does not wait. Its descendants are noted first, since they will be orphans."""
        if not self.channel.closed:
            self._family = processes.descendants(self.pid) if self.poll() is None else []
            self.channel.close()

    def close(self, patience_seconds: float = GRACE_SECONDS + 1) -> None:
        """Ask it to end, wait, and then kill it with all that it started."""
        if self._log.closed:
            return
        self.ask_to_end()
        self.poll(patience_seconds)
        processes.kill_group(self.pid)
        self.kill()
        processes.kill_all(self._family)
        processes.kill_marked(self._mark)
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
    """The last `size` bytes as text. The file's position, which the writer shares, is kept."""
    end = os.fstat(log.fileno()).st_size
    start, data = max(0, end - size), b""
    if hasattr(os, "pread"):
        data = os.pread(log.fileno(), size, start)
    elif end:
        with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            data = whole[start:end]
    return data.decode(errors="replace").strip()


class _Scrubbing:
    """A text stream that leaves out secrets, which tracebacks and users' prints may hold."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(scrubbed(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def receive_orders(name: str) -> tuple[Channel, Any]:
    """In the child: take on the parent's import path. Return the channel and the orders."""
    processes.name_process(name)
    sys.stdout, sys.stderr = _Scrubbing(sys.stdout), _Scrubbing(sys.stderr)
    enter_own_job()
    channel = inherited_channel()
    try:
        path, directory, pickled, orders = channel.recv()
    except EOFError:
        sys.exit(1)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    PICKLED.update(pickled)
    with contextlib.suppress(OSError):  # Another host may not have it.
        os.chdir(directory)
    return channel, orders


def see_gpu(device: str) -> None:
    """In a child that has not used CUDA yet: see only that GPU, as the user counts them."""
    if device != "cpu" and (gpus := os.environ.get(_OWN_GPUS)) is not None:
        number = int(device.partition(":")[2] or 0)
        own = str(number) if gpus == "all" else "".join(gpus.split(",")[number : number + 1])
        os.environ["CUDA_VISIBLE_DEVICES"] = own
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take 75% of it.


def end_with_parent(channel: Channel, grace_seconds: float = GRACE_SECONDS) -> None:
    """In the child: when the channel closes, get a SIGTERM, and be killed if that is not enough."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                FROM_PARENT.put(channel.recv())
        processes.terminate_self()
        time.sleep(grace_seconds)
        processes.kill_own_family()

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def as_child(name: str, grace_seconds: float = GRACE_SECONDS) -> Iterator[tuple[Channel, Any]]:
    """The whole life of a child that does one job. SIGTERM unwinds it, so that it cleans up."""
    channel, orders = receive_orders(name)
    processes.unwind_on_sigterm()
    with contextlib.suppress(processes.Terminated, BrokenPipeError):
        end_with_parent(channel, grace_seconds)
        yield channel, orders
    sys.stdout.flush()
    processes.kill_own_family()  # It has sent its answer, and leaves nothing behind.
