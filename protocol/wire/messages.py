"""Every message, and its header's encoding. docs/protocol.md is the specification."""

import functools
import operator
from typing import Annotated, Any, Literal

import msgspec

from ...system import RELEASE
from ...system.errors import ProtocolError, VersionError
from ..spaces.space import Finite
from ..spaces.spaces import Spaces

PROTOCOL_VERSION = 2
MAX_HEADER_BYTES = 1 << 18
WEIGHTS_CHUNK_BYTES = 1 << 18
LARGEST_INFO = 1e300  # Sums of such numbers are still finite.
MOST_SNAPSHOTS = 12
RANDOM_PLAYER = -1
"""As an opponent in self-play. A snapshot goes by its version."""
BEAT_SECONDS = 0.5
SILENCE_SECONDS = 10.0
"""A link on which nothing has arrived for this long is taken for dead."""


InfoNumber = Annotated[float, msgspec.Meta(ge=-LARGEST_INFO, le=LARGEST_INFO)]
Game = tuple[int, Literal[-1, 0, 1]]
"""The opponent, and whether the policy lost, drew or won."""


class Message(msgspec.Struct, tag=True):
    """Its class name is its `type` on the wire. Unknown keys are ignored."""


class Hello(Message):
    pool: str
    """Stays the same while the pool's process lives."""
    host: str
    cores: Finite
    actors: int | None
    """How many it offers; None leaves that to the learner."""
    free_memory: int = 0


class Welcome(Message):
    settings: dict[str, Any]
    spaces: Spaces
    weights_bytes: int = 0


class Group(msgspec.Struct, frozen=True):
    id: int
    envs: int
    seed: int


class Assignment(msgspec.Struct, frozen=True):
    actor: int
    groups: tuple[Group, ...]


class Roster(Message):
    """The actors that a pool should be running. It starts and stops processes to match."""

    actors: tuple[Assignment, ...]


class Ready(Message):
    actor: int


class Weights(Message):
    """One chunk of one version; the bytes follow as a frame."""

    version: int
    offset: int
    total: int
    snapshots: tuple[int, ...] = ()
    """If set, this version is an opponent for self-play, and these are all that are to be kept."""


class Call(msgspec.Struct, frozen=True):
    serial: int
    method: str
    arguments: str
    """A tuple of plain values, as a Python literal."""


class Calls(Message):
    """The last call of each method that every environment is to get, oldest first."""

    calls: tuple[Call, ...]


class GotWeights(Message):
    version: int


class Credit(Message):
    """Lets an actor make one unroll, with this version or (unless deterministic) a newer one."""

    actor: int
    group: int
    ticket: int
    version: int
    steps: int = 0
    """The unroll's length, if it is not the settings' `unroll_steps`."""


class Unroll(Message):
    """The answer to a credit; the arrays follow as frames."""

    actor: int
    ticket: int
    version: int
    newest: int
    """The version with which the actor's next unroll can start."""
    envs: int
    finals: int
    episodes: int
    invalid_steps: int = 0
    """Steps in which a NaN or an infinity from the environment was replaced."""
    info: dict[str, InfoNumber] = {}
    policy: int = 0
    games: list[Game] = []
    group: int = 0
    oldest: Finite | None = None
    """When the group's oldest open episode began, apart from those that the unroll lists."""
    called: int = -1
    """The serial of the last `Call` that the actor made before this unroll."""
    group_envs: int = 0
    """How many environments the group has now, if they come and go."""


WORK_KEYS = ("steps", "env", "inference", "encode", "weights", "wait", "cpu", "queued")


class Work(Message):
    """What actors did since their last report: steps, and seconds under the other WORK_KEYS."""

    actor: int
    amounts: dict[str, Finite]
    memory: int = 0


class Status(Message):
    """A pool's heartbeat."""

    amounts: dict[str, Finite] = {}
    actor_memory: int = 0
    pool_memory: int = 0
    """Of the pool itself, and of what its actors share."""
    free_memory: int = 0


class Notice(Message):
    text: str


class Failure(Message):
    actor: int
    what: str
    detail: str = ""
    bad_input: bool = False
    """A replacement would fail in the same way."""
    method: str = ""
    """Set if a `Call` of this method was the cause."""


class Leave(Message):
    reason: str


class Beat(Message):
    """The learner's heartbeat."""


class Rejoin(Message):
    """The learner does not know the sender, which should say Hello again."""


class Stop(Message):
    status: int
    reason: str


_ANY_MESSAGE: Any = functools.reduce(operator.or_, Message.__subclasses__())


def encode(message: Message, incarnation: str = "") -> bytes:
    envelope = {"protocol": PROTOCOL_VERSION, "release": RELEASE, "incarnation": incarnation}
    return msgspec.msgpack.encode(envelope | msgspec.to_builtins(message))


def decode(header: bytes | memoryview) -> tuple[Message, str]:
    """Return the message, and the incarnation of the learner that it belongs to."""
    if len(header) > MAX_HEADER_BYTES:
        raise ProtocolError(f"the header has {len(header)} bytes; the limit is {MAX_HEADER_BYTES}")
    try:
        plain = msgspec.msgpack.decode(header)
        if not isinstance(plain, dict) or "protocol" not in plain:
            raise msgspec.DecodeError("it names no protocol version")
        if (plain["protocol"], plain.get("release")) != (PROTOCOL_VERSION, RELEASE):
            raise VersionError(plain.get("release"))
        return msgspec.convert(plain, _ANY_MESSAGE), msgspec.convert(plain.get("incarnation"), str)
    except (msgspec.DecodeError, TypeError, OverflowError, RecursionError) as error:
        raise ProtocolError(f"the header is malformed: {error!s:.200}") from None
