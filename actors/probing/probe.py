"""A look at an environment before a run, from a process of its own, since it may hang or crash."""

import contextlib
import logging
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from ...config.resolved import EnvSettings
from ...config.setting import SOCKET
from ...protocol.spaces.spaces import Spaces
from ...system.child import ChildProcess, module_command
from ...system.errors import RunError
from ...system.processes import describe_exit
from ...system.trust import Trust

QUICK_STEPS = 300
"""A trial that is not thorough ends after this many steps."""
BUILD_SECONDS = 600.0
"""Building a simulator may take longer than any step."""


@dataclass
class EnvFacts:
    spaces: Spaces
    """The trial may revise these, as when a mask first appears after a step."""
    atari: bool
    fixed_size: int | None
    """The size of a vector environment that does not take `num_envs`."""
    seats: int = 0
    """With several agents: how many there are after a reset."""
    choose_from: tuple[str, ...] = ()
    """The Sequence or Graph whose length the action's mask follows."""
    rewards_goals: bool = False
    """Whether it has goals, and a function that gives their rewards."""
    stands_by: bool = False
    """Whether the probe keeps what it has built, to become the run's first actor."""
    one_actor_a_host: bool = False
    """Whether a host should run no second actor, unless the user asks for one."""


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
    game: Literal["zero-sum", "cooperative"] | None = None
    spaces: Spaces | None = None
    """As they stand after the trial."""
    goal_fault: str | None = None
    """Why the function that rewards its goals cannot be used."""
    missing_keys: tuple[str, ...] = ()
    """The costs and durations that no step of some whole episodes gave."""


@dataclass(frozen=True)
class ProbeOrders:
    settings: EnvSettings
    seed: int
    seconds: float
    thorough: bool = False
    expected: Spaces | None = None
    trust: Trust | None = None
    """Set if the settings come from a stored run."""
    stand_by: Literal["never", "if slow", "if a vector", "always"] = "never"
    """When to become the first actor. Simulators that dial in count as slow to build."""
    size: int = 1
    """Of a user's vector environment, so that an actor can use the same one."""


class Probe:
    """Starts at once; `facts` and then `trial` collect its answers. Use it as a context."""

    def __init__(self, orders: ProbeOrders) -> None:
        self._env = orders.settings.env
        self._facts: EnvFacts | None = None
        self.child = ChildProcess(module_command("actors.pool.probed"), orders)

    def facts(self, stall_seconds: float) -> EnvFacts:
        limit = max(BUILD_SECONDS, stall_seconds) * (1 + self._env.startswith(SOCKET))
        while isinstance(answer := self._answer(limit), str):  # These are few.
            logging.getLogger("pronk").warning("%s", answer)
        if answer is None:
            raise RunError(
                f"{self._env} was not built and reset within {limit:g} s. "
                "If it is that slow, raise stall_seconds."
            )
        self._facts = answer
        return answer

    def trial(self, patience_seconds: float) -> Trial | None:
        """None if a step is still under way after that long. It updates the facts' spaces."""
        try:
            trial = self._answer(patience_seconds)
        except RunError as error:
            return Trial(problems=[str(error)])
        if trial and trial.spaces and self._facts:
            self._facts.spaces = trial.spaces
        return trial

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.close()

    def _answer(self, seconds: float) -> Any:
        child, deadline = self.child, time.monotonic() + seconds
        # The environment's children can hold the channel open, so the process is watched too.
        while not child.channel.poll(0.05) and child.poll() is None:
            if time.monotonic() > deadline:
                return None
        with contextlib.suppress(EOFError, OSError):
            if child.channel.poll():
                if isinstance(answer := child.channel.recv(), Exception):
                    raise answer
                return answer
        how = describe_exit(child.poll(5) or 0)
        raise RunError(
            f"{child.output()}\nThe process running {self._env} {how}. Fix the environment.".strip()
        )
