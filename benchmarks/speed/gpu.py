"""The GPU acceptance run. It needs no network, and each of its halves ends within five minutes.

Each stage has a process and a time limit of its own, so one that fails or hangs spares the rest.
With --rehearse the CPU stands in for the GPU, and each stage may take four times as long.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from parts import Rig
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.run.run import configure_torch
from pronk.launch.tuning.measure import measure_learner
from pronk.learner.start import learner_device, starting_models
from pronk.learner.trainer import Trainer
from pronk.system.machine import usable_cores
from updates import GRAPHED, UNGRAPHED, capture_by_recording, distance_from_the_cpu

from benchmarks import ROOT
from benchmarks.harness import PRONK, evaluate, machine, read_run, train
from benchmarks.speed.sides import PONG, actors_alone, emulator_rate_on_all_cores

CORES = int(usable_cores())
# On 16 cores, this is the preset atari-large with one epoch.
WORKLOAD = dict(
    preset="atari-large",
    epochs=1,
    actors=CORES,
    envs=16 * CORES,
    batch_steps=1024 * CORES,
    minibatch_steps=128 * CORES,
)


def tests(device):
    """The GPU tests"""
    # pytest imports every file that it is given, and others need libraries that the host may lack.
    files = ["test_gpu.py", *["test_graph.py"] * (device == "cpu")]
    words = ["-q", "--tb=short", "-p", "no:cacheprovider", "-n", str(min(6, CORES))]
    words += [f"tests/learner/{name}" for name in files]
    subprocess.run([sys.executable, "-m", "pytest", *words], cwd=ROOT, check=True)


def updates(device):
    """Three float32 updates on the CPU and on the device: the worst tensor's distance"""
    distances = []
    for name in GRAPHED | UNGRAPHED:
        distances.append(distance_from_the_cpu(name, device))
        print(f"{name}: {distances[-1]:.2%} of its step")
    if max(distances) > 0.25:
        sys.exit("The devices disagree.")


def learner(device):
    """The learner alone: Nature CNN, one epoch (target: 150k steps/s)"""
    config = resolve(Config(env=PONG, device=device, **WORKLOAD), "atari")
    with_and_without_a_graph(config, Rig(PONG, 1, preset="atari").spaces, 4)


def memories(device):
    """The learner alone, with each memory and with the first of two policies"""
    for name in "lstm", "gru", "transformer":
        config = resolve(Config(env="CartPole-v1", device=device, memory=name), "discrete")
        print(f"{name}:")
        with_and_without_a_graph(config, open_group(config.environment, 1, 0).spaces, 1)
    config = resolve(Config(env="games:Crowd", device=device), "discrete")
    print("two policies:")
    with_and_without_a_graph(config, open_group(config.environment, 1, 0).spaces, 1)


def with_and_without_a_graph(config, spaces, seconds):
    capture = None if config.device == "cuda" else capture_by_recording
    torch.set_num_threads(1)
    with learner_device(config, spaces) as choice:
        for label, graph in ("without a graph", False), ("with a graph", True):
            model = starting_models(config, spaces, None)[0]
            trainer = Trainer(config, model, choice.device, capture, graph=graph)
            rate = 1 / measure_learner(trainer, seconds).seconds
            precision = "bf16" if trainer.algorithm.passes.encoding.bf16 else "float32"
            print(f"{label}, in {precision}: {rate:,.0f} steps/s")
    if not (trainer.graph and trainer.graph.in_use):
        sys.exit("The graph was refused, so the second figure is without it too.")


def end_to_end(device):
    """Pong on all cores (target: 90% of the actors alone)"""
    print(f"the bare emulator: {(bare := emulator_rate_on_all_cores()):,.0f} steps/s")
    alone = actors_alone(resolve(Config(env=PONG, **WORKLOAD), "atari"))
    print(f"actors alone: {alone:,.0f} steps/s, {alone / bare:.0%} of the emulator")
    flags = [f"--{name}={value}" for name, value in WORKLOAD.items()]
    run = train(PONG, *flags, "--device", device, "--seconds", 45 if device == "cuda" else 90)
    rate, warm = run["steps_per_second"], [line for line in run["metrics"] if line["batches"] > 2]
    uses = [line["gpu_use"] for line in warm if "gpu_use" in line]
    print(
        f"end to end: {rate:,.0f} steps/s, {rate / bare:.0%} of the emulator and "
        f"{rate / alone:.0%} of the actors alone; GPU use "
        + (f"{statistics.mean(uses):.0%}" if uses else "not read")
    )
    print(run["verdict"]["text"], *fallbacks(run), sep="\n")


def pong(device):
    """Pong to +18 with atari-fast (target: under a minute)"""
    flags = "--preset", "atari-fast", "--stop-at-return", 18, "--device", device
    run = train(PONG, *flags, stop_after=90)
    print(
        f"+18 {'reached' if run['stopped_by'] == 'stop_at_return' else 'NOT reached'}: "
        f"{run['recent_return']} after {run['steps']:,} steps and {run['seconds']:.0f} s"
    )
    print(run["verdict"]["text"], *fallbacks(run), sep="\n")


def sac(device):
    """SAC on Pendulum (target: a greedy return above -300, with a graph)"""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--algo", "sac", "--steps", 8192, "--device", device
        run = train("Pendulum-v1", *flags, keep=folder)
        score = evaluate(folder, "--greedy", "--episodes", 10)["mean_return"]
    print(f"{score:.0f} after {run['steps']:,} steps, at {run['steps_per_second']:,.0f} steps/s")
    print(run["verdict"]["text"], *fallbacks(run), sep="\n")
    if score < -300 or "without a CUDA graph" in run["output"]:
        sys.exit("SAC missed its target.")


def tensors(device):
    """A simulator in torch, on the device (target: a return above 8)"""
    words = "--env-device", device, "--env-kwargs", f"device={device}", "--envs", 256
    run = train("built_once:Tensors", *words, "--steps", "60k")
    print(f"return {run['mean_return']:.1f}, at {run['steps_per_second']:,.0f} steps/s")
    if run["mean_return"] < 8:
        sys.exit("The simulator in tensors missed its target.")


def resuming(device):
    """A run that moves from the device to the CPU, and back"""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--optimiser", "muon", "--replay", 1, "--steps", 10_240, "--device", device
        first = train("awkward_envs:ImageAndVector", *flags, keep=folder)
        steps, least = first["steps"], 0.8 * first["recent_return"]
        print(f"on {device}: {steps:,} steps, return {first['recent_return']} of 10 (random: 3.3)")
        for target in "cpu", device:
            words = ["resume", folder, "--device", target, "--steps", str(steps := steps + 2048)]
            subprocess.run([*PRONK, *words], check=True, stdout=subprocess.DEVNULL)
            run = read_run(Path(folder))
            print(
                f"on {run['device']}: {run['steps']:,} steps, return {run['recent_return']} of 10"
            )
            if (run["device"], run["steps"]) != (target, steps) or run["recent_return"] < max(
                least, 4.5
            ):
                sys.exit("The run did not go on where it was.")


def fallbacks(run):
    """The run's lines that say which device, precision and fast paths it had."""
    return [
        line
        for line in run["output"].splitlines()
        if "learner on" in line or "float32" in line or "graph" in line
    ]


# Each stage with its limit in seconds. Those of a half add up to under five minutes.
HALVES = {
    "first": {tests: 100, updates: 45, learner: 35, memories: 50, resuming: 65},
    "second": {end_to_end: 115, pong: 105, sac: 45, tensors: 30},
}
STAGES = HALVES["first"] | HALVES["second"]


def passes(stage, rehearse):
    words = [
        sys.executable,
        "-um",
        __spec__.name,
        "--inside",
        stage.__name__,
        *["--rehearse"] * rehearse,
    ]
    process = subprocess.Popen(words, stderr=subprocess.STDOUT, process_group=0)
    try:
        return process.wait(STAGES[stage] * (4 if rehearse else 1)) == 0
    except subprocess.TimeoutExpired:
        print("The stage ran out of time.")
        return False
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main():
    named = {stage.__name__: stage for stage in STAGES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*HALVES, *named], default=HALVES, help="halves or stages"
    )
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        configure_torch()
        return named[args.inside]("cpu" if args.rehearse else "cuda")
    if not (args.rehearse or torch.cuda.is_available()):
        sys.exit("torch sees no GPU. With --rehearse, the stages run on the CPU.")
    sys.stdout.reconfigure(line_buffering=True)
    gpu = "no GPU (a rehearsal)" if args.rehearse else torch.cuda.get_device_name()
    print(f"{machine()}; {gpu}; Python {sys.version.split()[0]}, torch {torch.__version__}")
    failed = []
    for stage in [x for name in args.only for x in HALVES.get(name) or [named[name]]]:
        print(f"\n== {stage.__name__}: {stage.__doc__}")
        start, passed = time.monotonic(), passes(stage, args.rehearse)
        print(f"-- {'done' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
        failed += [stage.__name__] * (not passed)
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
