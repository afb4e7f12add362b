"""A seeded storm of signals, network faults and failed writes on a run with two pools."""

import contextlib
import random
import resource
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import psutil
from awkward_envs import Plain
from gymnasium.envs.classic_control import CartPoleEnv
from pronk.actors.probing.probe import BUILD_SECONDS
from pronk.policy.checkpoint import Checkpoint, checkpoint_paths
from pronk.protocol.wire.addresses import Address
from pronk.protocol.wire.keys import DEFAULT_KEY_FILE, read_key
from pronk.protocol.wire.sockets import Client
from relay import Relay
from running import Command, latest, marked_processes, summary, wait_for

FAULTS = [
    (role, how)
    for role in ("actor", "local pool", "remote pool", "learner")
    for how in ("kill", "stop")
] + [
    ("saving learner", "kill"),
    ("link", "cut"),
    ("port", "garbage"),
    ("port", "idle"),
    ("disk", "fill"),
]
_FEW_FILES = ["prlimit", "--nofile=1024"]


class Tallied:
    """Adds a byte to a file before each eight steps, so the file bounds the work really done."""

    taken = 0

    def step(self, action):
        if self.taken % 8 == 0:
            with open("tally", "ab") as file:
                file.write(b".")
        self.taken += 1
        return super().step(action)


class TalliedPlain(Tallied, Plain):
    pass


class TalliedCartPole(Tallied, CartPoleEnv):
    pass


class Storm:
    def __init__(self, env_and_settings, seed):
        self.rng, self.made, self.saved = random.Random(seed), Counter(), 0
        self.learner = Command(
            f"train {env_and_settings} --actors 1 --listen 127.0.0.1:0 --steps 1B --run-dir run "
            "--checkpoint-seconds 0.05 --stall-seconds 2",
            _FEW_FILES,
        )
        self._port = Address.parse(self.learner.address()).port
        self._relay = Relay(self._port)
        self._join = f"actors 127.0.0.1:{self._relay.port} --actors 1 --allow chaos"
        self._start_pool()
        self._recover()

    def blow(self, count):
        deck = []
        while self.made.total() < count:
            deck = deck or self.rng.sample(FAULTS, len(FAULTS))
            self.strike(*deck.pop())

    def strike(self, role, how):
        if how in ("kill", "stop"):
            self._signal(role, how)
        else:
            getattr(self, f"_{how}")()
            self.made[f"{how} {role}"] += 1
        self._recover()

    def _cut(self):
        self._relay.cut(self.rng.choice([0, 0.5, 2]))

    def _garbage(self):
        """From a stranger, and then from a pool that has the key."""
        with (
            socket.create_connection(("127.0.0.1", self._port), 30) as link,
            contextlib.suppress(OSError),
        ):
            link.sendall(
                self.rng.choice([b"", b"\xff" + bytes(8) + b"\x7f\x03"]) + self.rng.randbytes(5000)
            )
        client = Client(Address("127.0.0.1", self._port), read_key(DEFAULT_KEY_FILE))
        for _ in range(5):
            client.send([self.rng.randbytes(self.rng.randrange(200)) for _ in range(3)])
        client.close(linger_seconds=1)

    def _idle(self):
        """More connections than the learner may have files. They stay while it trains on."""
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
        with contextlib.ExitStack() as links:
            for _ in range(1100):
                links.enter_context(socket.create_connection(("127.0.0.1", self._port), 30))
            self._recover()

    def _fill(self):
        """As on a full disk, the learner's next large write gets part of the way and fails."""
        size = self.rng.randrange(1000, 50_000)
        psutil.Process(self.learner.process.pid).rlimit(resource.RLIMIT_FSIZE, (size, size))
        assert "Traceback" not in self.learner.finish(1).rpartition("Run folder")[2][-600:]
        self._resume()

    def _start_pool(self):
        """Until it has joined once, a pool takes a relay with no learner for a wrong key."""
        self.pool = Command(self._join)
        self.pool.until_it_says("Joined the learner")

    def _resume(self):
        self._check_checkpoints()
        self.learner = Command("resume run", _FEW_FILES)
        self.learner.until_it_says("Resuming at")

    def _signal(self, role, how):
        with contextlib.suppress(psutil.NoSuchProcess):
            victim = self._find(role)
            if role == "saving learner":
                self._freeze_in_mid_save(victim)
            victim.send_signal(signal.SIGKILL if how == "kill" else signal.SIGSTOP)
            self.made[f"{how} {role}"] += 1
            if how == "stop" and role != "actor":  # A stopped actor is left for its pool to end.
                time.sleep(self.rng.choice([0.2, 0.5, 1, 1, 3]))
                victim.resume()
            elif role == "remote pool":
                self.pool.kill()
                self._start_pool()
            elif "learner" in role:
                self.learner.kill()
                self._resume()

    def calm(self, mark):
        """Let the run reach the mark, and check that nothing is left. Return its summary."""
        self.learner.until(lambda: latest()["recent_return"] >= mark, "the mark")
        self.learner.stop(signal.SIGTERM)
        self.pool.stop(signal.SIGTERM)
        self._relay.close()
        wait_for(lambda: not marked_processes(), "every process to end", 20)
        self._check_checkpoints()
        return summary()

    def _find(self, role):
        if role in ("actor", "local pool"):
            name = "pronk-actor" if role == "actor" else "pronk-pool"
            return self.rng.choice(self.learner.until(lambda: marked_processes(name), name))
        return psutil.Process((self.pool if role == "remote pool" else self.learner).process.pid)

    def _freeze_in_mid_save(self, learner):
        def saving():
            return any(Path("run/checkpoints").glob(".*.draft"))

        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if saving():
                learner.suspend()
                wait_for(lambda: learner.status() == psutil.STATUS_STOPPED, "it to stop")
                if saving():
                    return
                learner.resume()
        raise AssertionError("no save was caught")

    def _recover(self):
        """Wait for a new checkpoint, which shows that training goes on."""

        def newest():
            return max((int(p.stem[5:]) for p in checkpoint_paths(Path("run"))), default=0)

        before = newest()
        # An actor that is frozen while it starts is waited for as long as any that is building.
        self.learner.until(lambda: newest() > before + 1536, "more training", BUILD_SECONDS + 60)
        assert self.pool.process.poll() is None, self.pool.output
        self.saved = newest()
        assert self.saved <= 8 * Path("tally").stat().st_size

    def _check_checkpoints(self):
        steps = [Checkpoint.load(path).progress["steps"] for path in checkpoint_paths(Path("run"))]
        assert steps[0] >= self.saved
