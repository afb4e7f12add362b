"""SAC on default settings. On two cores, a part takes from minutes to hours.

Scores are those of `pronk eval --greedy`. Further flags go to `pronk train`. The part `peer` needs
`pip install stable-baselines3`.
"""

import argparse
import csv
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import PRONK, evaluate, machine, train_once

MUJOCO = {"HalfCheetah-v5": 7000, "Hopper-v5": 2000, "Walker2d-v5": 2500}
DM_CONTROL = "CartpoleSwingup", "CartpoleSwingupSparse", "BallInCupCatch", "FingerSpin"
GAMES = "Pong", "Breakout", "Boxing", "Qbert"
SLOW_GOAL, PEER_GOAL = 2000, 4000


def scored(env, steps, seed, folder, flags, algo="sac"):
    """The greedy score and the run's seconds."""
    keep = folder / f"{env.replace('/', '-')}-{algo}-{steps}-{seed}"
    run = train_once(env, "--algo", algo, "--steps", steps, "--seed", seed, *flags, keep=keep)
    return evaluate(keep, "--greedy")["mean_return"], run["seconds"]


def median_score(env, steps, target, folder, flags, args):
    scores = [scored(env, args.steps or steps, x, folder, flags)[0] for x in range(args.seeds)]
    listed = ", ".join(f"{score:,.0f}" for score in scores)
    print(f"{env}: {statistics.median(scores):,.0f} ({listed}); target {target:,} at {steps}")


def cartpole(folder, flags, args):
    median_score("CartPole-v1", "20k", 475, folder, flags, args)


def mujoco(folder, flags, args):
    for env, target in MUJOCO.items():
        median_score(env, "100k", target, folder, flags, args)


def dm_control(folder, flags, args):
    scores = []
    for task in DM_CONTROL:
        scores.append(scored(f"envpool/{task}-v1", args.steps or "200k", 0, folder, flags)[0])
        print(f"{task}: {scores[-1]:.0f}")
    print(f"mean {statistics.mean(scores):.0f}; target 750 at 200k")


def atari(folder, flags, args):
    """The target is to be ahead of PPO in three games, in at most four times its time."""
    for game in GAMES:
        (ours, seconds), (theirs, their_seconds) = (
            scored(f"ALE/{game}-v5", args.steps or "500k", 0, folder, flags, algo)
            for algo in ("sac", "ppo")
        )
        print(
            f"{game}: {ours:.1f} to PPO's {theirs:.1f}, in {seconds / their_seconds:.1f}x the time"
        )


def seconds_to(goal, seed, *flags):
    """Until HalfCheetah's last ten training episodes average the goal, or infinity.

    `--stop-at-return` wants more evidence than that, so the run is stopped from here.
    """
    with tempfile.TemporaryDirectory() as folder:
        words = "HalfCheetah-v5", "--seed", seed, "--run-dir", folder, *flags
        start, episodes = time.monotonic(), Path(folder, "episodes.csv")
        with subprocess.Popen(
            [*PRONK, "train", *map(str, words)], stdout=subprocess.DEVNULL
        ) as run:
            while run.poll() is None:
                time.sleep(1)
                rows = episodes.read_text().split("\n")[:-1] if episodes.exists() else []
                if reached([float(row["return"]) for row in csv.DictReader(rows)], goal):
                    run.terminate()
                    return time.monotonic() - start
    if run.returncode:
        sys.exit("pronk train failed.")
    return math.inf


def reached(returns, goal):
    return len(returns) >= 10 and statistics.mean(returns[-10:]) >= goal


def compare(ours, theirs, whose, target):
    print("Seconds for each seed:", *([f"{x:.0f}" for x in side] for side in (ours, theirs)))
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"SAC {ours:,.0f} s, {whose} {theirs:,.0f} s: {theirs / ours:.1f}x; target {target}x")


def slow_simulator(_, flags, args):
    slow = "--wrappers", "tasks:SlowSimulator", "--actors", 8, *flags
    ours, theirs = (
        [seconds_to(SLOW_GOAL, seed, "--algo", algo, *slow) for seed in range(args.seeds)]
        for algo in ("sac", "ppo")
    )
    compare(ours, theirs, "PPO", 5)


def peer_seconds(seed):
    """Stable-Baselines3's SAC on its defaults, until its last ten episodes average the goal."""
    from stable_baselines3 import SAC

    start, model = time.monotonic(), SAC("MlpPolicy", "HalfCheetah-v5", seed=seed, device="cpu")

    def done():
        return reached([episode["r"] for episode in model.ep_info_buffer], PEER_GOAL)

    model.learn(500_000, callback=lambda *_: not done())
    return time.monotonic() - start if done() else math.inf


def peer(_, flags, args):
    ours = [seconds_to(PEER_GOAL, seed, "--algo", "sac", *flags) for seed in range(args.seeds)]
    compare(ours, [peer_seconds(seed) for seed in range(args.seeds)], "Stable-Baselines3", 2)


def main():
    parts = {x.__name__: x for x in (cartpole, mujoco, dm_control, slow_simulator, peer, atari)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=3, help="where a median is reported")
    parser.add_argument("--steps", help="another budget for the parts that report scores")
    parser.add_argument("--keep", type=Path, help="a folder for the runs, to go on from later")
    args, flags = parser.parse_known_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        for name in args.parts:
            parts[name](args.keep or Path(folder), flags, args)


if __name__ == "__main__":
    main()
