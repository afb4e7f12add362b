"""Seeded faults on one CartPole run. It fails on a hang, an orphan or a lost checkpoint."""

import argparse
import os
import tempfile
import time

from chaos import FAULTS, Storm
from running import MARK, Command

from benchmarks.harness import machine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {"HOME": folder, MARK: str(os.getpid())}
    start = time.monotonic()
    try:
        settings = "chaos:TalliedCartPole --wrappers TimeLimit(max_episode_steps=500)"
        storm = Storm(settings, args.seed)
        while (made := storm.made.total()) < args.faults:
            storm.blow(min(args.faults, made + 4 * len(FAULTS)))
            print(f"{storm.made.total()} faults in {time.monotonic() - start:.0f} s", flush=True)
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
