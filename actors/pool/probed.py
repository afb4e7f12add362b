"""The probe's process. It examines an environment, and may then train on it as the first actor."""

from ...system.child import FROM_PARENT, as_child
from ...system.processes import name_process
from ..dialling.port import closing_ports
from ..envs.make import close_spares
from ..probing.trial import examined

if __name__ == "__main__":
    with as_child("pronk-probe") as (parent, orders), closing_ports():
        try:
            if (facts := examined(orders, parent.send)) and facts.stands_by:
                from .life import be_actor

                name_process("pronk-actor")
                be_actor(FROM_PARENT.get())  # If no spec comes, the parent ends this process.
        finally:
            close_spares()
