"""Each side of a run alone, and how their costs grow.

Usage: python -m benchmarks.speed.sides [actors data-path scaling]
"""

import contextlib
import dataclasses
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from light_client import LightClient, serve_all
from parts import Rig
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.cluster.pools import LocalPool
from pronk.launch.run.run import configure_torch
from pronk.learner.data.batch import random_unroll
from pronk.learner.progress import Progress
from pronk.learner.server.server import Server
from pronk.learner.start import starting_models
from pronk.policy.weights import WeightsLayout
from pronk.protocol.wire.addresses import Address
from pronk.protocol.wire.keys import Key
from pronk.system.machine import usable_cores

from benchmarks.harness import machine, train

PONG, KEY, SECONDS = "PongNoFrameskip-v4", Key("0" * 64), 5


class DiscardingLearner:
    """The real intake, batching and publishing, with the update left out."""

    def __init__(self, config, weights=None):
        config = dataclasses.replace(config, steps=10**12)  # Credits stop when the budget ends.
        with contextlib.closing(open_group(config.environment, 1, 0)) as group:
            self.settings, self.spaces = config, group.spaces
        model = starting_models(config, self.spaces, None)[0]
        self.weights = weights or WeightsLayout(model, narrow=True).pack().numpy().tobytes()
        self.server, self.version = (
            Server(config, self.spaces, torch.device("cpu"), Progress(), 1.0),
            0,
        )
        self.server.publish(0, lambda: self.weights)

    def run(self, seconds):
        """Take batches for this long. Return the steps a second, and CPU seconds for a step."""
        self.next_batch()
        start, cpu, steps = time.monotonic(), time.process_time(), 0
        while time.monotonic() < start + seconds:
            steps += self.next_batch()
        return steps / (time.monotonic() - start), (time.process_time() - cpu) / steps

    def next_batch(self):
        (batch,) = self.server.take(120) or sys.exit("No batch came.")
        self.version += 1
        self.server.publish(self.version, lambda: self.weights)
        return batch.steps


def emulator_rate(_=None):
    """Steps a second of the bare emulator on one core, under random actions."""
    group = open_group(resolve(Config(env=PONG), "atari").environment, 16, 0)
    rng, start, steps = np.random.default_rng(0), time.monotonic(), 0
    while time.monotonic() < start + SECONDS:
        group.env.step(rng.integers(6, size=16))
        steps += 16
    return steps / (time.monotonic() - start)


def emulator_rate_on_all_cores():
    cores = int(usable_cores())
    with multiprocessing.get_context("spawn").Pool(cores) as workers:
        return sum(workers.map(emulator_rate, range(cores), chunksize=1))


def actors_alone(config):
    """Steps a second of real local actors, had their discarding learner cost them no time."""
    learner = DiscardingLearner(config)
    with tempfile.TemporaryDirectory() as folder:
        learner.server.bind_private(f"{folder}/learner")
        learner.server.start()
        with contextlib.closing(LocalPool(config, Path(folder, "learner"), Path(folder))):
            learner.run(1)
            rate, cpu = learner.run(2 * SECONDS)
            learner.server.close(finished=True)
    return rate / (1 - rate * cpu / usable_cores())


def actors():
    cores = int(usable_cores())
    cases = {
        "nature-cnn": ("nature-cnn", "ALL"),
        "pooled-cnn": ("pooled-cnn", "ALL"),
        "small-cnn": ("small-cnn", "ALL"),
        "nature-cnn, oneDNN held to AVX2": ("nature-cnn", "AVX2"),
    }
    shares = {name: [] for name in cases}
    for _ in range(3):
        for name, (network, instructions) in cases.items():
            os.environ["ONEDNN_MAX_CPU_ISA"] = instructions
            asked = Config(env=PONG, actors=cores, envs=16 * cores, network=network)
            bare, rate = emulator_rate_on_all_cores(), actors_alone(resolve(asked, "atari-large"))
            shares[name].append(rate / bare)
            print(f"  {name}: {rate:,.0f} steps/s, the bare emulator {bare:,.0f}", flush=True)
    del os.environ["ONEDNN_MAX_CPU_ISA"]
    for name, found in shares.items():
        print(f"actors alone, {name}: {statistics.median(found):.0%} of the bare emulator")


def replay(pipe):
    address, hosts, actors_each, recorded = pipe.recv()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[1:])
    rows = (lambda *_: recorded) if recorded else random_unroll
    clients = [LightClient(address, KEY, actors=actors_each, rows=rows) for _ in range(hosts)]
    while True:
        serve_all(clients)


@contextlib.contextmanager
def replayed(config, hosts, actors_each=1, recorded=None, weights=b"none"):
    """A discarding learner on one core, fed over encrypted TCP from the others."""
    cores = os.sched_getaffinity(0)
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    clients = spawn.Process(target=replay, args=(theirs,), daemon=True)
    clients.start()
    os.sched_setaffinity(0, [min(cores)])  # Threads started from here on inherit it.
    learner = DiscardingLearner(config, weights)
    ours.send((learner.server.listen(Address("127.0.0.1", 0), KEY), hosts, actors_each, recorded))
    learner.server.start()
    try:
        learner.run(1)
        yield learner
    finally:
        clients.kill()
        learner.server.close(finished=True)
        os.sched_setaffinity(0, cores)


def data_path():
    # A run that widened would ask for shorter unrolls than the recorded ones.
    config = resolve(Config(env=PONG, envs_per_actor=16, unroll_steps=64), "atari-large")
    rig = Rig(PONG, 16, config.unroll_steps, preset="atari-large")
    recorded = [rig.unroll() for _ in range(3)][-1]
    bare = emulator_rate()
    with replayed(config, 32, recorded=recorded) as learner:
        rate = statistics.median(learner.run(SECONDS)[0] for _ in range(3))
    print(f"data path: {rate:,.0f} steps/s on one core, {rate / bare:.0f} times the emulator's")
    config = resolve(Config(env=PONG, envs_per_actor=8, unroll_steps=64), "atari-large")
    recorded = Rig(PONG, 8, config.unroll_steps, preset="atari-large").unroll()
    with replayed(config, 64, recorded=recorded, weights=None) as learner:
        own = time.thread_time()
        first, (rate, cpu) = learner.version, learner.run(SECONDS)
        own = (time.thread_time() - own) / (learner.version - first)
    print(
        f"with {len(learner.weights) / 1e6:.1f} MB of weights to 64 hosts: {rate:,.0f} steps/s, "
        f"{1e3 * cpu * config.batch_steps:.0f} ms of CPU for each version, "
        f"{1e3 * own:.2f} ms of it on the update's thread"
    )


def scaling():
    """A batch's cost on the data path, then whole runs for the sizes that the update feels."""
    costs = []
    for hosts in 20, 200:
        sizes = dict(envs_per_actor=4, unroll_steps=32, batch_steps=hosts * 4 * 32)
        with replayed(resolve(Config(env="CartPole-v1", **sizes), "discrete"), hosts) as learner:
            costs.append(learner.run(SECONDS)[1] * sizes["batch_steps"])
    print(f"10x the actors: {costs[1] / costs[0]:.1f}x the learner's CPU for a round of unrolls")
    for name, flags, work in (
        ("unroll length", ["--unroll-steps 32", "--unroll-steps 320"], 10),
        ("observation size", ["--env-kwargs size=500", "--env-kwargs size=5000"], 1),
    ):
        small, large = (
            train("tasks:Wide", "--actors", 1, "--seconds", 9, *words.split()) for words in flags
        )
        slower = work * small["steps_per_second"] / large["steps_per_second"]
        memory = large["metrics"][-1]["memory_bytes"] / small["metrics"][-1]["memory_bytes"]
        print(f"10x the {name}: {slower:.1f}x the time for a batch, {memory:.1f}x the memory")
    lines = [x for x in train("CartPole-v1", "--seconds", 45)["metrics"] if x["steps"]]
    first, last = lines[0], lines[-1]
    early = next(x for x in lines if x["steps"] - first["steps"] >= last["steps"] / 10)
    rates = [
        (x["steps"] - first["steps"]) / (x["seconds"] - first["seconds"]) for x in (early, last)
    ]
    memory = lines[-2]["memory_bytes"] / early["memory_bytes"]
    print(f"10x the run length: {10 * rates[0] / rates[1]:.1f}x the time, {memory:.1f}x the memory")


if __name__ == "__main__":
    configure_torch()
    torch.set_num_threads(1)
    print(machine())
    parts = {"actors": actors, "data-path": data_path, "scaling": scaling}
    for name in sys.argv[1:] or parts:
        parts[name]()
