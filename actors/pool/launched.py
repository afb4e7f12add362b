"""The process of a pool that a learner has started, on its own host or on another."""

import sys
import threading

from ...system.child import GRACE_SECONDS, end_with_parent, receive_orders
from ...system.errors import ConfigError, RunError
from ...system.signals import on_stop_signals
from .pool import Pool

if __name__ == "__main__":
    learner, options = receive_orders("pronk-pool")
    stop = threading.Event()
    on_stop_signals(stop.set)
    end_with_parent(learner, grace_seconds=3 * GRACE_SECONDS)
    try:
        Pool(options, learner).run(stop.is_set)
    except (ConfigError, RunError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
