"""The time from the command to the first update, made and saved, beside another commit.

Usage: python -m benchmarks.speed.start_up [--beside 305cd72] [--repeats 5] [cartpole emulators]
"""

import argparse
import compileall
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import ROOT
from benchmarks.harness import PRONK, machine, release

# Each budget is the smallest that allows a batch.
CASES = {
    "cartpole": ["CartPole-v1", "--steps", "1"],
    "emulators": ["PongNoFrameskip-v4", "--envs", "512", "--steps", "4096"],
}
LONGEST_SECONDS = 900


def first_update(words, prefix):
    """Wall and CPU seconds until the first checkpoint, the latter summed over its processes."""
    with tempfile.TemporaryDirectory() as run, tempfile.TemporaryFile("w+") as log:
        command = [*prefix, *PRONK, "train", *words, "--run-dir", run]
        start = time.monotonic()
        with psutil.Popen(command, stdout=log, stderr=log) as process:
            while not any(Path(run).glob("checkpoints/step-*.safetensors")):
                if process.poll() is not None or time.monotonic() > start + LONGEST_SECONDS:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                    log.seek(0)
                    sys.exit(f"{' '.join(command)} made no update:\n{log.read()}")
                time.sleep(0.01)
            wall, cpu = time.monotonic() - start, 0.0
            for each in process, *process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    cpu += sum(each.cpu_times()[:4])  # This counts children that have ended.
            process.wait(LONGEST_SECONDS)
    return wall, cpu


def importing_torch():
    """No run can start sooner than this."""
    start = time.monotonic()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.monotonic() - start


def compile_sources(root):
    """An installed package has its bytecode, whether or not Python may write any later."""
    for package in root.glob("*/__init__.py"):
        compileall.compile_dir(package.parent, quiet=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--beside", default="305cd72", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"There is no case {min(unknown)}. The cases are {', '.join(CASES)}.")
    print(machine())
    with release(args.beside) as earlier:
        first_path = earlier[-1].removeprefix("PYTHONPATH=").split(":")[0]
        compile_sources(ROOT)
        compile_sources(Path(first_path, "pronk"))
        floor = statistics.median(importing_torch() for _ in range(args.repeats))
        print(f"Importing torch and nothing else: {floor:.2f} s")
        for case in args.cases:
            prefixes = {"now": [], args.beside: earlier}
            times = {name: [] for name in prefixes}
            for _ in range(args.repeats):
                for name, prefix in prefixes.items():
                    times[name].append(first_update(CASES[case], prefix))
            medians = []
            for name, pairs in times.items():
                walls, cpus = zip(*pairs, strict=True)
                medians.append(statistics.median(walls))
                print(
                    f"{case}, {name}: {medians[-1]:.2f} s ({min(walls):.2f} to {max(walls):.2f}), "
                    f"{statistics.median(cpus):.2f} s of CPU"
                )
            print(f"{case}: {medians[0] / medians[1]:.2f} of the time at {args.beside}", flush=True)


if __name__ == "__main__":
    main()
