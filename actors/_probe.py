"""A look at an environment before a run, from a process of its own, since it may hang or crash."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from ..protocol._config import Config
from ..protocol._errors import ConfigError, RunError
from ..protocol._spaces import Spaces
from . import _processes as processes

_BUILD_SECONDS = 120.0


@dataclass(frozen=True)
class EnvFacts:
    spaces: Spaces
    atari: bool
    mujoco: bool
    fixed_size: int | None
    """The size of a vector environment that does not take `num_envs`."""


@dataclass(frozen=True)
class Trial:
    """What random actions showed."""

    steps: int = 0
    step_seconds: float = 0.0
    step_cpu_seconds: float = 0.0
    episodes: int = 0
    problems: list[str] = field(default_factory=list)
    """Faults that spoil training."""
    remarks: list[str] = field(default_factory=list)


class Probe:
    """Starts at once; `facts` and then `trial` collect its answers. Use it as a context."""

    def __init__(
        self, config: Config, factory: bytes | None, seconds: float, *, thorough: bool = False
    ) -> None:
        self._config = config
        self._pipe, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            processes.module_command("actors._probe", theirs.fileno(), os.getpid()),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[theirs.fileno()],
            process_group=0,
            env=os.environ | processes.CHILD_ENVIRONMENT,
        )
        theirs.close()
        self._pipe.send((sys.path, config, factory, seconds, thorough))

    def facts(self) -> EnvFacts:
        limit = max(_BUILD_SECONDS, self._config.stall_seconds)
        if (answer := self._answer(limit)) is None:
            raise RunError(
                f"{self._config.env} was not built and reset within {limit:g} s. "
                "If it is that slow, raise stall_seconds."
            )
        return answer

    def trial(self, patience_seconds: float) -> Trial | None:
        """None if a step is still under way after that long."""
        try:
            return self._answer(patience_seconds)
        except RunError as error:
            return Trial(problems=[str(error)])

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        family = processes.descendants(self._process.pid)
        self._process.terminate()  # It closes the environment on its way out.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(3)
        processes.kill_group(self._process.pid)
        processes.kill_all(family)
        self._process.wait()
        self._pipe.close()
        self._output.close()

    def _answer(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        # The environment's children can hold the pipe open, so the process is watched too.
        while not self._pipe.poll(0.05) and self._process.poll() is None:
            if time.monotonic() > deadline:
                return None
        with contextlib.suppress(EOFError, OSError):
            if self._pipe.poll():
                if isinstance(answer := self._pipe.recv(), Exception):
                    raise answer
                return answer
        how = processes.describe_exit(self._process.wait(5))
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2000))
        output = self._output.read().decode(errors="replace")
        raise RunError(
            f"{output}The process running {self._config.env} {how}. Fix the environment."
        )


def _examine(pipe: Connection) -> None:
    sys.path[:], config, pickled, seconds, thorough = pipe.recv()
    import cloudpickle

    from ._trial import examine

    try:
        factory = cloudpickle.loads(pickled) if pickled else None
        examine(config, factory, seconds, thorough, pipe.send)
    except ConfigError as error:
        pipe.send(error)
    except Exception:
        pipe.send(RunError(f"{traceback.format_exc()}{config.env} raised the error above. Fix it."))


if __name__ == "__main__":
    processes.die_with_parent(int(sys.argv[2]), signal.SIGTERM)
    processes.unwind_on_sigterm()
    with contextlib.suppress(processes.Terminated, OSError, EOFError):
        _examine(Connection(int(sys.argv[1])))
    processes.kill_group(os.getpid())
