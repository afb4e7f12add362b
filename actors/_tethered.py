"""A pool that a learner starts, here or on another host, and that ends when its input closes.

Its orders come as one line of JSON on standard input, so the key never shows in a command line.
"""

import base64
import json
import math
import os
import signal
import sys
import threading
from pathlib import Path

from ..protocol._addresses import Address
from ..protocol._errors import ConfigError, RunError
from ..protocol._keys import Key
from ._pool import Pool, PoolOptions
from ._processes import name_process


def main() -> int:
    name_process("pronk-pool")
    if not (line := sys.stdin.readline()):
        return 1
    orders = json.loads(line)
    sys.path += [folder for folder in orders["path"] if folder not in sys.path]
    if os.path.isdir(orders["directory"]):
        os.chdir(orders["directory"])
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: stop.set())
    signal.signal(signal.SIGUSR1, lambda *_: None)  # Meant for the learner.

    def watch_input() -> None:
        while os.read(0, 4096):
            pass
        stop.set()

    threading.Thread(target=watch_input, daemon=True).start()
    key = orders.get("key")
    options = PoolOptions(
        target=Address.parse(orders["target"]) if key else orders["target"],
        key=Key(key) if key else None,
        actors=orders.get("actors"),
        allow=None,
        wait_seconds=None if key else math.inf,
        log_dir=Path(orders["logs"]) if "logs" in orders else None,
        factory=base64.b64decode(orders["factory"]) if "factory" in orders else None,
    )
    try:
        Pool(options).run(stop.is_set)
    except (ConfigError, RunError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
