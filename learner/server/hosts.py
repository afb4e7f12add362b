"""The learner's picture of the pools and their actors."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from ...protocol.wire.messages import Assignment, Credit, Hello, Status
from ...protocol.wire.sockets import Listener


@dataclass(eq=False)
class Host:
    listener: Listener
    peer: bytes
    hello: Hello
    name: str
    local: bool
    heard: float
    wanted: int
    """How many actors it should run, if the batch has room for them."""
    actors: dict[int, "ActorState"] = field(default_factory=dict)
    sent: int = -1
    """The newest version sent to it. Anything sent later arrives after that version."""
    unconfirmed: dict[int, float] = field(default_factory=dict)
    """When each version that is still on its way was sent."""
    snapshots: set[int] = field(default_factory=set)
    failures_in_a_row: int = 0
    totals: defaultdict[str, float] = field(default_factory=lambda: defaultdict(int))
    status: Status = field(default_factory=Status)
    """Its latest heartbeat."""


@dataclass(eq=False)
class ActorState:
    """One actor process."""

    host: Host
    assignment: Assignment
    ready: bool = False
    credits: deque[Credit] = field(default_factory=deque)
    """Unanswered credits. The actor is working on the first."""
    voided: deque[int] = field(default_factory=lambda: deque(maxlen=64))
    """Tickets that were taken back, and may be answered all the same."""
    version: int = 0
    """The oldest version that the unroll under way can have."""
    since: float = 0.0
    """When that unroll began."""
    overdue: bool = False
    turns: int = 0
    present_envs: int = 0
    """How many environments it last had, if they come and go."""

    @property
    def id(self) -> int:
        return self.assignment.actor

    @property
    def envs(self) -> int:
        """The size of its largest group, which is the most that one unroll holds."""
        return self.assignment.groups[0].envs

    @property
    def all_envs(self) -> int:
        return sum(group.envs for group in self.assignment.groups)

    def next_group(self) -> int:
        """Its groups take turns."""
        self.turns += 1
        return self.assignment.groups[self.turns % len(self.assignment.groups)].id
