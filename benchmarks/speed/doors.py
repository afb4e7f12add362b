"""Each feature through each door that users call, beside its floor and sorted by the ratio.

A floor is the simulator's own time, plus the network's arithmetic at the speed of a large matrix
product. A command's floor also has the import of torch, and a call's has one NumPy call for each
layer. Training may use all cores. The export as C needs a compiler.
"""

import argparse
import contextlib
import copy
import functools
import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from dialling import Caller, free_port
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from pronk.actors.envs.make import find_env, make_env
from pronk.learner.products import product
from pronk.policy.saved import load_policy
from pronk.system.machine import usable_cores
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import PRONK, machine

# Each has the words for pronk train, and the steps of its small run.
FEATURES = {
    "vector": ("Acrobot-v1", 20_000),
    "continuous": ("Hopper-v5", 10_000),
    "lstm": ("Acrobot-v1 --lstm", 10_000),
    "gru": ("Acrobot-v1 --memory gru", 10_000),
    "transformer": ("Acrobot-v1 --memory transformer", 10_000),
    "embedded": ("Taxi-v4", 10_000),
    "entities": ("knowing_tasks:Dispatch --env-kwargs least=12,most=12", 5_000),
    "graph": ("shaped_envs:Guards", 5_000),
    "text": ("shaped_envs:Errands", 5_000),
    "image": ("subtle_envs:Shapes", 2_000),
    "critic-only": ("knowing_tasks:Windy --critic-only truth", 10_000),
    "limit": ("objective_envs:Pump --limit wear=5", 20_000),
    "durations": ("objective_envs:Shift --durations duration", 20_000),
    "sac": ("Hopper-v5 --algo sac", 300),
    "hindsight": ("objective_envs:Lamps --algo sac", 600),
}
TRUST = ["knowing_tasks", "shaped_envs", "objective_envs", "subtle_envs"]
ALLOW = [word for module in TRUST for word in ("--allow", module)]
_SAC_PASSES = 6  # A sample costs about this many forward passes of a policy and a critic.


def best_of(call, number=1):
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def command(*words):
    """Its seconds, and what it printed."""
    start = time.perf_counter()
    result = subprocess.run([*PRONK, *map(str, words)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"pronk {' '.join(map(str, words))} failed:\n{result.stderr}")
    return time.perf_counter() - start, result.stdout


@functools.cache
def rates():
    """The seconds for a start, for one floating-point operation, and for one call of NumPy."""
    square, few = torch.randn(512, 512), np.ones(8, "f4")
    importing = [sys.executable, "-c", "import os, torch; os._exit(0)"]
    return (
        best_of(lambda: subprocess.run(importing, check=True)),
        best_of(lambda: product(square, square), 10) / (2 * 512**3),
        best_of(lambda: few + few, 1000),
    )


class Trial:
    """A feature's two runs, the steps of one of its policies, and what those cost at least."""

    def __init__(self, folder, words, steps):
        self.folder, self.words, self.run = folder, words.split(), folder / "large"
        self.trained = {
            size: command("train", *self.words, "--steps", n, "--run-dir", folder / size)[0]
            for size, n in (("small", steps), ("large", 10 * steps))
        }
        self.policy = load_policy(self.run, allow=TRUST)
        self.model, self.seen, self.simulating = self.policy._model, [], 0.0
        settings = self.model.settings
        self.env = make_env(settings.environment, find_env(settings.env))
        observation, info = self.env.reset(seed=0)
        for _ in range(200):
            masks = getattr(self.env.unwrapped, "action_masks", None)
            mask = masks() if masks else info.get("action_mask")
            self.seen.append((copy.deepcopy(observation), mask))
            action, start = self.policy.act(observation, mask=mask), time.perf_counter()
            observation, _, *ends, info = self.env.step(action)
            if any(ends):
                observation, info = self.env.reset()
            self.simulating += (time.perf_counter() - start) / 200
        floats = self.policy._floats(self.policy._seen(self.seen[0][0], batched=False))
        state = torch.zeros(1, self.model.state_size)
        self.acting, self.both = (
            self._arithmetic(x, floats, state) for x in (self.model.act_on_floats, self.model.both)
        )
        layers = sum(x.ndim > 1 for x in self.model.encoder.parameters()) + 1
        self.calls = layers * rates()[2]

    @staticmethod
    def _arithmetic(forward, *inputs):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            forward(*inputs)
        return counter.get_total_flops() * rates()[1]

    def learning(self, steps):
        settings = self.model.settings
        passes = (1 + settings.replay) * (1 + 3 * settings.epochs)
        passes = _SAC_PASSES * settings.samples_per_step if settings.algo == "sac" else passes
        step = self.simulating + self.acting + passes * self.both
        return rates()[0] + steps * step / usable_cores()


def steps_of(run):
    return json.loads((run / "summary.json").read_text())["steps"]


def train(trial):
    for size, seconds in trial.trained.items():
        steps = steps_of(trial.folder / size)
        yield f"{steps:,} steps", seconds, trial.learning(steps)


def resume(trial):
    for size in trial.trained:
        before = steps_of(run := trial.folder / size)
        seconds, _ = command("resume", run, "--steps", before + 2048, *ALLOW)
        yield f"after {before:,} steps", seconds, trial.learning(steps_of(run) - before)


def evaluate(trial):
    for episodes in 20, 200:
        seconds, out = command("eval", trial.run, "--episodes", episodes, "--json", *ALLOW)
        steps = episodes * json.loads(out)["mean_episode_steps"]
        step = trial.simulating + trial.acting + trial.calls
        yield f"{episodes} episodes", seconds, rates()[0] + steps * step


def act(trial):
    policy, space = trial.policy, trial.env.observation_space
    observation, mask = trial.seen[0]
    policy.reset()
    yield (
        "one",
        best_of(lambda: policy.act(observation, mask=mask), 200),
        trial.acting + trial.calls,
    )
    for rows in 20, 200:
        batch, masks = map(list, zip(*trial.seen[:rows], strict=True))
        if not any(leaf.feature or leaf.reads == "text" for leaf in trial.model.spaces.leaves):
            batch = concatenate(space, batch, create_empty_array(space, rows))
        policy.reset()
        call = functools.partial(policy.act_batch, batch, masks=None if mask is None else masks)
        yield f"{rows} rows", best_of(call, 10), rows * trial.acting + trial.calls


def onnx(trial):
    file = trial.folder / "policy.onnx"
    yield "export", command("export", trial.run, "--onnx", file, *ALLOW)[0], rates()[0]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    for rows in 1, 200:
        given = {}
        for x in session.get_inputs():
            dtype = {"float": "f4", "double": "f8"}.get(name := x.type[7:-1], name)
            sides = (n if isinstance(n, int) else 12 for n in x.shape[1:])
            given[x.name] = np.full((rows, *sides), dtype == "bool", dtype)
        call = functools.partial(session.run, None, given)
        yield f"{rows} rows", best_of(call, 20), rows * trial.both + trial.calls


def c(trial):
    words = "--c", trial.folder / "policy.c", "--episodes", 0, *ALLOW
    yield "export", command("export", trial.run, *words)[0], rates()[0]


def serve(trial):
    """A round trip. Its floor leaves out the socket, and only a plain vector is tried."""
    observed, action = trial.env.observation_space, trial.env.action_space
    plain = isinstance(observed, spaces.Box) and len(observed.shape) == 1
    if not (plain and isinstance(action, spaces.Discrete)):
        return
    greeting = dict(
        observation_space={"type": "Box", "shape": observed.shape},
        action_space={"type": "Discrete", "n": int(action.n)},
    )
    words = "serve", trial.run, "--listen", f"127.0.0.1:{(port := free_port())}", *ALLOW
    with contextlib.ExitStack() as stack:
        server = subprocess.Popen([*PRONK, *words], stderr=subprocess.DEVNULL)
        stack.enter_context(server)
        stack.callback(server.terminate)
        caller, line = Caller(port, greeting), {"observation": trial.seen[0][0].tolist()}
        caller.read()
        seconds = best_of(lambda: (caller.send(line | {"reward": 0}), caller.read()), 1000)
    yield "one", seconds, trial.acting + trial.calls


def check(trial):
    yield "", command("check", *trial.words)[0], rates()[0]


def tune(trial):
    yield "", command("tune", *trial.words)[0], rates()[0]


def report(trial):
    for size in trial.trained:
        yield f"{size} run", command("report", trial.folder / size)[0], rates()[0]


DOORS = {x.__name__: x for x in (train, evaluate, act, onnx, c, serve, check, tune, report, resume)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
parser.add_argument("--doors", nargs="+", choices=DOORS, default=DOORS)
args, found = parser.parse_args(), []
torch.set_num_threads(1)
print(machine())
for feature in args.features:
    with tempfile.TemporaryDirectory() as temporary:
        tried = Trial(Path(temporary), *FEATURES[feature])
        for door in args.doors:
            for size, taken, floor in DOORS[door](tried):
                times = f"{1e3 * taken:10.3f} ms, floor {1e3 * floor:9.3f} ms"
                found.append((taken / floor, f"{times}  {feature}, {door} {size}"))
                print(found[-1][1], file=sys.stderr)
for ratio, text in sorted(found, reverse=True):
    print(f"{ratio:6.1f}x {text}")
