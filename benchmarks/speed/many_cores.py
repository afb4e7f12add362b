"""What 64 busy Pong actors on one host ask of their pool and of the learner.

The pool and the server are the real ones, joined by encrypted TCP. The actors are stand-ins that
answer each credit with a recorded unroll, no faster than real ones would. It needs two cores.
"""

import contextlib
import multiprocessing
import os
import statistics
import time
from collections import deque

import psutil
import torch
from parts import Rig
from pronk.actors.pool import pool
from pronk.actors.pool.supervisor import ActorProcess, Supervisor
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.run.run import configure_torch
from pronk.protocol.wire import messages
from pronk.protocol.wire.addresses import Address
from pronk.protocol.wire.sockets import Client, wait

from benchmarks.harness import machine
from benchmarks.speed.sides import KEY, PONG, SECONDS, DiscardingLearner

ACTORS, ENVS, RATE = 64, 8, 130_000
SETTINGS = resolve(Config(env=PONG, envs_per_actor=ENVS), "atari-large")


def run_pool(address, specs):
    class WithoutProcesses(Supervisor):
        def start(self, spec):
            self.actors[spec.assignment.actor] = ActorProcess(spec, 0, time.monotonic())
            specs.send((spec.assignment.actor, spec.socket, spec.incarnation))

    pool.Supervisor = WithoutProcesses
    pool.Pool(pool.PoolOptions(target=address, key=KEY, actors=ACTORS)).run(lambda: False)


def run_actors(specs, counts, frames):
    links, credits = {}, deque()
    for _ in range(ACTORS):
        actor, socket, incarnation = specs.recv()
        links[actor] = Client(socket)
        links[actor].send([messages.encode(messages.Ready(actor), incarnation)])
    next_unroll = next_beat = time.monotonic()
    while True:
        pause = max(0.001, next_unroll - time.monotonic()) if credits else 0.05
        for link, readable in zip(links.values(), wait(list(links.values()), pause), strict=True):
            credits += [messages.decode(x[0])[0] for x in (link.receive() if readable else ())]
        next_unroll = max(next_unroll, time.monotonic() - 0.1)
        while credits and next_unroll <= time.monotonic():
            credit = credits.popleft()
            header = messages.Unroll(credit.actor, credit.ticket, *[credit.version] * 2, *counts)
            links[credit.actor].send([messages.encode(header, incarnation), *frames])
            next_unroll += ENVS * SETTINGS.unroll_steps / RATE
        if next_beat <= time.monotonic():
            next_beat += messages.BEAT_SECONDS
            for actor, link in links.items():
                work = messages.Work(actor, dict.fromkeys(messages.WORK_KEYS, 0.1), 0)
                link.send([messages.encode(work, incarnation)])


@contextlib.contextmanager
def busy_host(learner):
    """Yields the pool's process."""
    rig = Rig(PONG, ENVS, SETTINGS.unroll_steps, preset="atari-large")
    recorded = [rig.unroll() for _ in range(3)][-1]
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    address = learner.server.listen(Address("127.0.0.1", 0), KEY)
    processes = (
        spawn.Process(target=run_pool, args=(address, theirs)),
        spawn.Process(
            target=run_actors, args=(ours, recorded.counts(), rig.layout.encode(recorded))
        ),
    )
    learner.server.start()
    for process in processes:
        process.start()
    try:
        learner.run(2)
        yield psutil.Process(processes[0].pid)
    finally:
        for process in processes:
            process.kill()
        learner.server.close(finished=True)


def seconds_for(update, between):
    """The median time of an update."""
    end, times = time.monotonic() + SECONDS, []
    while time.monotonic() < end:
        between()
        start = time.monotonic()
        update()
        times.append(time.monotonic() - start)
    return statistics.median(times)


def main():
    configure_torch()
    torch.set_num_threads(1)
    print(machine())
    # An update of about the time that a GPU would have for a batch.
    rig = Rig(PONG, 4, 32, preset="reference")
    trainer, batch = rig.trainer(), rig.batch()
    first, *others = sorted(os.sched_getaffinity(0))
    learner = DiscardingLearner(SETTINGS)
    with busy_host(learner) as relay:
        before, start = sum(relay.cpu_times()[:2]), time.monotonic()
        rate, _ = learner.run(2 * SECONDS)
        cores = (sum(relay.cpu_times()[:2]) - before) / (time.monotonic() - start)
        print(f"the pool relays {rate:,.0f} steps/s on {cores:.2f} cores")
        us = psutil.Process()
        for process in us, *us.children():
            for thread in process.threads():
                os.sched_setaffinity(thread.id, [first] if thread.id == us.pid else others)
        slowdowns, rates = [], []
        for _ in range(3):
            quiet = seconds_for(lambda: trainer.update(batch, 0), lambda: None)
            version, start = learner.version, time.monotonic()
            loaded = seconds_for(lambda: trainer.update(batch, 0), learner.next_batch)
            rates.append(
                (learner.version - version) * SETTINGS.batch_steps / (time.monotonic() - start)
            )
            slowdowns.append(loaded / quiet - 1)
        print(
            f"an update of {1e3 * quiet:.0f} ms takes {statistics.median(slowdowns):+.1%} while "
            f"the server handles {statistics.median(rates):,.0f} steps/s"
        )


if __name__ == "__main__":
    main()
