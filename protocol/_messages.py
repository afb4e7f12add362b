"""Every message, and its header's encoding. docs/protocol.md is the specification."""

from dataclasses import dataclass, field
from typing import Any

import msgpack

from ._errors import ProtocolError, VersionError
from ._records import from_plain, to_plain
from ._spaces import Spaces

PROTOCOL_VERSION = 1
MAX_HEADER_BYTES = 1 << 18
WEIGHTS_CHUNK_BYTES = 1 << 18
BEAT_SECONDS = 0.5
SILENCE_SECONDS = 10.0
"""A link on which nothing has arrived for this long is taken for dead."""


@dataclass(frozen=True)
class Hello:
    pool: str
    """Stays the same while the pool's process lives."""
    host: str
    cores: float
    actors: int | None
    """How many it offers; None leaves that to the learner."""
    free_memory: int = 0


@dataclass(frozen=True)
class Welcome:
    settings: dict[str, Any]
    spaces: Spaces


@dataclass(frozen=True)
class Group:
    id: int
    envs: int
    seed: int


@dataclass(frozen=True)
class Assignment:
    actor: int
    groups: tuple[Group, ...]


@dataclass(frozen=True)
class Roster:
    """The actors that a pool should be running. It starts and stops processes to match."""

    actors: tuple[Assignment, ...]


@dataclass(frozen=True)
class Ready:
    actor: int


@dataclass(frozen=True)
class Weights:
    """One chunk of one version; the bytes follow as a frame."""

    version: int
    offset: int
    total: int


@dataclass(frozen=True)
class GotWeights:
    version: int


@dataclass(frozen=True)
class Credit:
    """Leave to make one unroll, with this version or (unless deterministic) a newer one."""

    actor: int
    group: int
    ticket: int
    version: int


@dataclass(frozen=True)
class Unroll:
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
    """Steps left out because the environment gave a NaN or an infinity."""
    info: dict[str, float] = field(default_factory=dict)


WORK_KEYS = ("steps", "env", "inference", "encode", "weights", "wait", "cpu", "queued")


@dataclass(frozen=True)
class Work:
    """What actors did since their last report: steps, and seconds under the other WORK_KEYS."""

    actor: int
    amounts: dict[str, float]
    memory: int = 0


@dataclass(frozen=True)
class Status:
    """A pool's heartbeat."""

    amounts: dict[str, float] = field(default_factory=dict)
    actor_memory: int = 0
    pool_memory: int = 0
    """Of the pool itself, and of what its actors share."""
    free_memory: int = 0


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Failure:
    actor: int
    what: str
    detail: str = ""
    bad_input: bool = False
    """A replacement would fail in the same way."""


@dataclass(frozen=True)
class Leave:
    reason: str


@dataclass(frozen=True)
class Beat:
    """The learner's heartbeat."""


@dataclass(frozen=True)
class Rejoin:
    """The learner does not know the sender, which should say Hello again."""


@dataclass(frozen=True)
class Stop:
    status: int
    reason: str


Message = (
    Hello | Welcome | Roster | Ready | Weights | GotWeights | Credit | Unroll | Work | Status
    | Notice | Failure | Leave | Beat | Rejoin | Stop
)  # fmt: skip
_TYPES = {kind.__name__: kind for kind in Message.__args__}


def encode(message: Message, incarnation: str = "") -> bytes:
    envelope = {"protocol": PROTOCOL_VERSION, "type": type(message).__name__}
    return msgpack.packb(envelope | {"incarnation": incarnation} | to_plain(message))  # pyright: ignore[reportReturnType]


def decode(header: bytes | memoryview) -> tuple[Message, str]:
    """Return the message, and the incarnation of the learner that it belongs to."""
    if len(header) > MAX_HEADER_BYTES:
        raise ProtocolError(f"the header has {len(header)} bytes; the limit is {MAX_HEADER_BYTES}")
    try:
        plain = msgpack.unpackb(header)
    except (ValueError, TypeError) as error:
        raise ProtocolError(f"the header is not msgpack: {error}") from None
    if not isinstance(plain, dict) or "protocol" not in plain:
        raise ProtocolError("the header names no protocol version")
    if plain["protocol"] != PROTOCOL_VERSION:
        raise VersionError(plain["protocol"])
    name, incarnation = plain.get("type"), plain.get("incarnation")
    if not isinstance(name, str) or name not in _TYPES or not isinstance(incarnation, str):
        raise ProtocolError("the header has no known type, or no incarnation")
    return from_plain(_TYPES[name], plain), incarnation
