"""100 seeded faults on a CartPole run. It fails on a hang, an orphan or a lost checkpoint."""

import os
import sys
import tempfile
import time

from harness import machine

# isort: split
from chaos import Storm
from running import MARK, Command

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {"HOME": folder, MARK: str(os.getpid())}
    start = time.monotonic()
    try:
        settings = "chaos:TalliedCartPole --wrappers TimeLimit(max_episode_steps=500)"
        storm = Storm(settings, seed=int(sys.argv[1]) if len(sys.argv) > 1 else 0)
        storm.blow(100)
        result = storm.calm(mark=475)
    finally:
        for command in Command.started:
            command.kill()
    print(
        machine(), *(f"{count:4} {fault}" for fault, count in sorted(storm.made.items())), sep="\n"
    )
    print(
        f"Survived in {time.monotonic() - start:.0f} s: {result['steps']:,} steps trained "
        f"of at most {8 * os.path.getsize('tally'):,} taken, "
        f"best return {result['best_return']:.0f}."
    )
