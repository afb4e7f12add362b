"""A seeded storm of SIGKILLs and SIGSTOPs on a run with a local and a remote pool."""

import contextlib
import random
import signal
import time
from collections import Counter
from pathlib import Path

import psutil
from awkward_envs import Plain
from gymnasium.envs.classic_control import CartPoleEnv
from pronk.policy.checkpoint import Checkpoint, checkpoint_paths
from running import Command, latest, marked_processes, summary, wait_for

FAULTS = [
    (role, how)
    for role in ("actor", "local pool", "remote pool", "learner")
    for how in ("kill", "stop")
] + [("saving learner", "kill")]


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
            "--checkpoint-seconds 0.05 --stall-seconds 2"
        )
        self._join = f"actors {self.learner.address()} --actors 1 --allow chaos"
        self.pool = Command(self._join)
        self._recover()

    def blow(self, count):
        deck = []
        while self.made.total() < count:
            deck = deck or self.rng.sample(FAULTS, len(FAULTS))
            self.strike(*deck.pop())

    def strike(self, role, how):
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
                self.pool = Command(self._join)
            elif "learner" in role:
                self.learner.kill()
                self._check_checkpoints()
                self.learner = Command("resume run")
                self.learner.until_it_says("Resuming at")
        self._recover()

    def calm(self, mark):
        """Let the run reach the mark, and check that nothing is left. Return its summary."""
        self.learner.until(lambda: latest()["recent_return"] >= mark, "the mark")
        self.learner.stop(signal.SIGTERM)
        self.pool.stop(signal.SIGTERM)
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
        self.learner.until(lambda: newest() > before + 1536, "training to go on")
        self.saved = newest()
        assert self.saved <= 8 * Path("tally").stat().st_size

    def _check_checkpoints(self):
        steps = [Checkpoint.load(path).progress["steps"] for path in checkpoint_paths(Path("run"))]
        assert steps[0] >= self.saved
