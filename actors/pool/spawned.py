"""The process of an actor that the spawn server has started."""

from ...system.child import as_child
from ...system.machine import keep_freed_memory, without_collections

if __name__ == "__main__":
    with as_child("pronk-actor") as (_, spec):
        with without_collections():
            from .life import be_actor
        keep_freed_memory()
        be_actor(spec)
