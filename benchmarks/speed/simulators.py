"""Simulators that dial in, and simulators in tensors. It needs a C compiler and Node.js.

`packages` also needs pip install vmas gymnax, and `rsl-rl` installs that peer under .venv-peers/.
"""

import contextlib
import json
import multiprocessing
import random
import subprocess
import threading
import time

import numpy as np
from dialling import Caller, free_port
from pronk.learner.logs import metric_lines

from benchmarks import ROOT
from benchmarks.harness import PRONK, evaluate, train
from benchmarks.learning.by_seed import run_by_seed
from benchmarks.speed.trainers import peer_python

GOOD_RETURN = 16.0


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def one_connection(folder, flags):
    """The target is the same score in the same steps."""
    folder.mkdir()
    subprocess.run(["cc", "-O2", "-o", folder / "c", ROOT / "examples" / "simulator.c"], check=True)
    with running(folder / "c", port := free_port()):
        train(f"socket/127.0.0.1:{port}", "--steps", "30k", *flags, keep=folder / "dialled")
    train("simulators:Cart", "--steps", "30k", *flags, keep=folder / "own")
    words = "--env", "simulators:Cart", "--episodes", 1000
    dialled, own = (evaluate(folder / x, *words)["mean_return"] for x in ("dialled", "own"))
    return f"return {dialled:.2f} over a connection, and {own:.2f} as a Python class"


def scene(folder, flags):
    """The target is half the speed of a vector environment."""
    with running("node", ROOT / "examples" / "simulator.js", port := free_port(), 256):
        dialled = train(f"socket/127.0.0.1:{port}", "--steps", "300k", *flags)
    own = train("simulators:Carts", "--steps", "300k", "--envs", 256, "--actors", 1, *flags)
    rates = (x["steps_per_second"] for x in (dialled, own))
    return "{:,.0f} steps/s over loopback, and {:,.0f} in process".format(*rates)


def _churn(port, dropped):
    """200 simulators. Each second, 10 hang up and 10 freeze, and as many new ones join."""

    def join():
        def play():
            if (line := caller.play()) and not caller.faulty:
                dropped.value += bool(line)

        (caller := Caller(port)).faulty = False
        threading.Thread(target=play, daemon=True).start()
        return caller

    callers = [join() for _ in range(200)]
    while not time.sleep(1):
        for number, place in enumerate(random.sample(range(200), 20)):
            caller, caller.faulty, callers[place] = callers[place], True, join()
            if number % 2:
                caller.hang_up()
            else:
                caller.send = lambda _: None


def churn(folder, flags):
    """The target is to learn, with flat memory, and to drop no healthy simulator."""
    port, dropped = free_port(), multiprocessing.Value("i")
    (simulators := multiprocessing.Process(target=_churn, args=[port, dropped])).start()
    try:
        run = train(f"socket/127.0.0.1:{port}", "--seconds", 300, *flags)
    finally:
        simulators.kill()
    memory = [x["memory_bytes"] / 1e6 for x in run["metrics"]]
    return (
        f"return {run['mean_return']:.2f} of 5, {run['steps_per_second']:,.0f} steps/s, "
        f"{memory[len(memory) // 3]:.0f} MB after 100 s and {memory[-2]:.0f} MB at the end, "
        f"{dropped.value} healthy simulators dropped"
    )


def serve(folder, flags):
    """The target is 99% of answers within 1 ms."""
    train("simulators:Cart", "--steps", 4096, *flags, keep=folder)
    with running(*PRONK, "serve", folder, "--listen", f"127.0.0.1:{(port := free_port())}"):
        spaces = {"type": "Box", "shape": [3]}, {"type": "Discrete", "n": 3}
        caller, times = Caller(port, dict(observation_space=spaces[0], action_space=spaces[1])), []
        caller.read()
        for _ in range(20_000):
            start = time.perf_counter()
            caller.send({"observation": [random.random()] * 3, "reward": 0})
            caller.read()
            times.append(1000 * (time.perf_counter() - start))
    return "median {:.2f} ms, and 99% within {:.2f} ms".format(*np.quantile(times, [0.5, 0.99]))


def _carts(library, flags, **more):
    words = "--env-kwargs", f"library={library},push=true", "--envs", 4096, "--actors", 1
    return train("simulators:Carts", *words, *flags, **more)


def tensors(folder, flags):
    """The target is 90% of the speed with NumPy."""
    rates = (_carts(x, [*flags, "--steps", "1M"])["steps_per_second"] for x in ("torch", "numpy"))
    return "{:,.0f} steps/s in torch, and {:,.0f} in NumPy".format(*rates)


def rsl_rl(folder, flags):
    """The target is a good policy twice as soon."""

    def good_lines(run):
        lines = (json.loads(line) for _, line in metric_lines(run))
        return [x for x in lines if (x["recent_return"] or 0) >= GOOD_RETURN]

    _carts("torch", [*flags, "--steps", "10M"], keep=folder, until=good_lines)
    python, start = peer_python("rsl_rl"), time.monotonic()
    script = ROOT / "benchmarks" / "peers" / "rsl_carts.py"
    subprocess.run(
        [python, script, str(flags[1]), str(GOOD_RETURN)],
        check=True,
        timeout=900,
        stdout=subprocess.DEVNULL,
    )
    return (
        f"pronk {good_lines(folder)[0]['seconds']:.0f} s, rsl_rl {time.monotonic() - start:.0f} s"
    )


def packages(folder, flags):
    words = "--envs", 256, "--actors", 1, "--steps", "300k", *flags
    runs = ((x, train(f"simulators:{x}", *words)) for x in ("VmasNavigation", "GymnaxCartPole"))
    return "; ".join(
        f"{name} from {x['return_curve'][0][1]:.3g} to {x['mean_return']:.3g}, at "
        f"{x['steps_per_second']:,.0f} steps/s"
        for name, x in runs
    )


if __name__ == "__main__":
    run_by_seed(__doc__, one_connection, scene, churn, serve, tensors, rsl_rl, packages)
