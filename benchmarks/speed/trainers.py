"""pronk beside other trainers, one after another, on idle cores.

Each peer is installed into a virtual environment of its own under .venv-peers/.
"""

import argparse
import statistics
import subprocess
import sys

from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.run.run import configure_torch
from pronk.system.machine import usable_cores

from benchmarks import ROOT
from benchmarks.harness import machine, release, train

TORCH, ALE, OPENCV = "torch==2.13.0", "ale-py==0.12.1", "opencv-python-headless"
GYMNASIUM = "gymnasium==1.4.0"
PEERS = {
    # Sample Factory pins an older Gymnasium than ale-py asks for; only ALE's core is used.
    "Sample Factory": (
        "sample_factory_run.py",
        [[TORCH, "sample-factory==2.1.1"], ["--no-deps", ALE]],
    ),
    "Stable-Baselines3": ("sb3_run.py", [[TORCH, "stable-baselines3==2.9.2", ALE, OPENCV]]),
    "RLlib": ("rllib_run.py", [[TORCH, "ray[rllib]==2.61.0", ALE, OPENCV]]),
    "rsl_rl": ("rsl_run.py", [[TORCH, "rsl-rl-lib==6.1.0", GYMNASIUM]]),
    # PufferLib's extension links to the CUDA build of this torch, even with no GPU.
    "PufferLib": ("puffer_run.py", [["torch==2.9.0", "pufferlib-core==3.0.23", GYMNASIUM]]),
    "rejax": ("rejax_run.py", [["rejax==0.1.3", "gymnax==0.0.9"]]),  # A later gymnax breaks rejax.
}
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$0" "$@"']
# The preset mujoco is plain PPO, which is what the peers run.
CARTPOLES = (
    "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv --unroll-steps 32 --epochs 1 "
    "--no-normalise-observations --actors 1 --preset mujoco --hidden 64,64 --max-lag 2"
)
# pronk's settings, and the peers that have a script for the same.
WORKLOADS = {
    "reference": (
        "PongNoFrameskip-v4 --preset reference",
        ["Sample Factory", "Stable-Baselines3", "RLlib"],
    ),
    "cheap": (
        f"{CARTPOLES} --envs 64 --batch-steps 2048 --minibatch-steps 256",
        ["rejax", "rsl_rl", "PufferLib", "Stable-Baselines3", "Sample Factory"],
    ),
    "cheap-wide": (
        f"{CARTPOLES} --envs 1024 --batch-steps 32768 --minibatch-steps 4096",
        ["rejax", "rsl_rl", "PufferLib"],
    ),
}


def peer_python(name):
    folder = ROOT / ".venv-peers" / name.lower().replace(" ", "-")
    python, stamp, installs = folder / "bin" / "python", folder / "installed", PEERS[name][1]
    if not stamp.exists() or stamp.read_text() != repr(installs):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        for packages in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(repr(installs))
    return python


def run_peer(name, workload, seconds):
    """The numbers on the last line that its script prints."""
    script = ROOT / "benchmarks" / "peers" / PEERS[name][0]
    command = [*OFFLINE * (name == "RLlib"), peer_python(name), script, workload, str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 600)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stderr[-3000:]}")
    return [float(word) for word in result.stdout.splitlines()[-1].split()]


def pronk_rate(workload, seconds, *more, prefix=()):
    words = [*WORKLOADS[workload][0].split(), "--device", "cpu", "--seconds", seconds + 7, *more]
    return train(*words, prefix=prefix)["steps_per_second"]


def component_costs(seconds):
    """CPU seconds a step for the reference workload's parts, each alone on one thread."""
    configure_torch()
    import torch
    from pronk.actors.groups import open_group
    from pronk.launch.tuning.measure import measure_actor, measure_learner
    from pronk.learner.start import starting_models
    from pronk.learner.trainer import Trainer

    torch.set_num_threads(1)
    config = resolve(Config(env="PongNoFrameskip-v4"), "reference")
    model = starting_models(config, open_group(config.environment, 1, 0).spaces, None)[0]
    actor = measure_actor(config, [model], config.envs, seconds)
    learner = measure_learner(Trainer(config, model, torch.device("cpu")), seconds)
    return {"emulator": actor.simulator, "inference": actor.inference, "training": learner.cpu}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="reference")
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="the default is all that fit")
    parser.add_argument("--commit", help="also run pronk as it was at this commit")
    parser.add_argument("--install-only", action="store_true")
    args = parser.parse_args()
    fitting = WORKLOADS[args.workload][1]
    peers = fitting if args.peers is None else args.peers
    if not set(peers) <= set(fitting):
        parser.error(f"the peers for {args.workload} are {', '.join(fitting)}")
    for name in peers:
        peer_python(name)
    if args.install_only:
        return
    print(f"{args.workload} workload on {machine()}", flush=True)
    workload, rates = (args.workload, args.seconds), {}
    # As for JAX, the time to compile is left out.
    first = () if args.workload == "reference" else ("--compile", "first")
    for _ in range(args.repeats):
        found = {"pronk": pronk_rate(*workload, *first)}
        if args.workload == "reference":
            found["pronk, float32 only"] = pronk_rate(*workload, "--precision", "float32")
        else:
            found["pronk, not compiled"] = pronk_rate(*workload, "--compile", "off")
        if args.commit:
            with release(args.commit) as prefix:
                found[f"pronk at {args.commit}"] = pronk_rate(*workload, prefix=prefix)
        found |= {name: run_peer(name, *workload)[0] for name in peers}
        for name, rate in found.items():
            rates.setdefault(name, []).append(rate)
        print(" ", "; ".join(f"{name} {rate:,.0f}" for name, rate in found.items()), flush=True)
    medians = {name: statistics.median(runs) for name, runs in rates.items()}
    for name, rate in medians.items():
        runs = ", ".join(f"{run:,.0f}" for run in rates[name])
        print(f"{name:22}{rate:9,.0f} steps/s  pronk is {medians['pronk'] / rate:.2f}x  ({runs})")
    if args.workload == "reference":
        costs = component_costs(8)
        limit = usable_cores() / sum(costs.values())
        parts = ", ".join(f"{name} {1e6 * cost:.0f} µs" for name, cost in costs.items())
        print(
            f"{'component limit':22}{limit:9,.0f} steps/s  "
            f"pronk reaches {medians['pronk'] / limit:.0%}  ({parts})"
        )


if __name__ == "__main__":
    main()
