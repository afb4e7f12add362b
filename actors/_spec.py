"""All that a new actor process is told."""

from dataclasses import dataclass
from pathlib import Path

from ..protocol._config import Config
from ..protocol._messages import Assignment
from ..protocol._spaces import Spaces


@dataclass(frozen=True)
class ActorSpec:
    assignment: Assignment
    config: Config
    spaces: Spaces
    incarnation: str
    socket: str
    weights: Path
    log: Path
    factory: bytes | None = None
    """A pickled callable that makes the environment. It comes from the local learner's pipe."""
    yields_cores: bool = False
    """Run at a lower priority, because the learner shares these cores."""
