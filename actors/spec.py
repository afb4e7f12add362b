"""All that a new actor process is told."""

from dataclasses import dataclass
from pathlib import Path

from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces
from ..protocol.wire.messages import Assignment, Call


@dataclass(frozen=True)
class ActorSpec:
    assignment: Assignment
    settings: Settings
    spaces: Spaces
    incarnation: str
    socket: str
    weights: Path
    log: Path
    yields_cores: bool = False
    """Run at a lower priority, because the learner shares these cores."""
    calls: tuple[Call, ...] = ()
