"""What an actor's process does, whether it was forked or spawned."""

import sys

from ...system import processes
from ..actor import Actor
from ..envs.generators import seed_global_generators
from ..spec import ActorSpec


def be_actor(spec: ActorSpec) -> None:
    if spec.yields_cores:
        processes.lower_priority()
    # Careless environments draw from the global generators, whose state all forks would share.
    seed_global_generators(spec.assignment.groups[0].seed)
    try:
        Actor(spec).run()
    finally:
        sys.stdout.flush()
