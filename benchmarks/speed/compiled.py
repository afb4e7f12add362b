"""The compiled update beside the plain one.
It prints the CPU time of one update on one thread, as the median of interleaved updates. With
--runs it times whole runs in place of that, and those need idle cores. Two policies need mpe2.
"""

import argparse
import dataclasses
import statistics
import time

import torch
from pronk.launch.run.run import configure_torch

from benchmarks.harness import machine, release, train
from benchmarks.speed.trainers import WORKLOADS

# isort: split
from parts import Rig

CHEAP = dict(
    preset="mujoco", hidden=(64, 64), unroll_steps=32, epochs=1, normalise_observations=False
)
SAC = dict(algo="sac", critic="separate", distribution="squashed")
UPDATES = {
    "default": ("CartPole-v1", dict(rows=16, unroll_steps=64)),
    "cheap": ("CartPole-v1", dict(rows=64, **CHEAP)),
    "cheap-wide": ("CartPole-v1", dict(rows=1024, minibatch_steps=4096, **CHEAP)),
    "lstm": ("CartPole-v1", dict(rows=16, unroll_steps=64, lstm=True)),
    "continuous": ("Pendulum-v1", dict(rows=16, unroll_steps=128, preset="continuous")),
    "sac": ("Pendulum-v1", dict(rows=8, unroll_steps=32, samples_per_step=8, **SAC)),
}
RUNS = {
    "default": "CartPole-v1",
    "lstm": "CartPole-v1 --lstm",
    # Defaults differ between versions, so these two use plain PPO.
    "cheap-lstm": f"{WORKLOADS['cheap'][0]} --lstm",
    "two-policies": "mpe2:mpe/simple_speaker_listener-v4 --preset mujoco --hidden 64,64 --epochs 8",
}


def update_times(name, repeats):
    env, settings = UPDATES[name]
    rig = Rig(env, compile="off", learner_threads=1, **settings)
    sides = {"autograd": rig.apart("cpu"), "compile off": rig.apart("cpu", autograd=False)}
    rig.settings, data = dataclasses.replace(rig.settings, compile="first"), rig.unroll()
    sides["compiled"] = update, trainer = rig.apart("cpu", autograd=False)
    update(data, 0)
    times = {side: [] for side in sides}
    for version in range(repeats):
        for side, (update, _) in sides.items():
            start = time.thread_time()
            update(data, version % 8)
            times[side].append(time.thread_time() - start)
    found = "; ".join(f"{side} {1e3 * statistics.median(x):.1f} ms" for side, x in times.items())
    return f"{found}. Compiling took {trainer.algorithm.compiling.seconds_paused:.0f} s."


def run_rates(name, repeats, seconds, commit):
    words = [*RUNS[name].split(), "--device", "cpu", "--seconds"]
    rates, words = {}, [*words, seconds]
    for _ in range(repeats):
        runs = {f"compile {x}": train(*words, "--compile", x) for x in ("first", "off")}
        if commit:
            with release(commit) as prefix:
                runs[commit] = train(*words, "--compile", "first", prefix=prefix)
        for side, run in runs.items():
            rates.setdefault(side, []).append(run["steps_per_second"])
    return "; ".join(f"{side} {statistics.median(x):,.0f} steps/s" for side, x in rates.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {[*UPDATES]}, or of {[*RUNS]} for runs")
    parser.add_argument("--runs", action="store_true", help="time whole runs")
    parser.add_argument("--repeats", type=int, help="the default is 15 updates, or 3 runs")
    parser.add_argument("--seconds", type=int, default=20, help="of each run")
    parser.add_argument("--commit", help="with --runs, also run pronk as it was at this commit")
    args = parser.parse_args()
    known = RUNS if args.runs else UPDATES
    if unknown := set(args.workloads) - known.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    configure_torch()
    torch.set_num_threads(1)
    print(machine())
    for name in args.workloads or known:
        if args.runs:
            rates = run_rates(name, args.repeats or 3, args.seconds, args.commit)
            print(f"{name}: {rates}", flush=True)
        else:
            print(f"{name}: {update_times(name, args.repeats or 15)}", flush=True)


if __name__ == "__main__":
    main()
