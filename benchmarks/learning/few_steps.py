"""SAC on default settings. On two cores, a part takes from minutes to hours.

Scores are those of `pronk eval --greedy`. Further flags go to `pronk train`. The part `peer` needs
`pip install stable-baselines3`.
"""

import argparse
import csv
import math
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import evaluate, machine, train, train_once

MUJOCO = {"HalfCheetah-v5": 7000, "Hopper-v5": 2000, "Walker2d-v5": 2500}
DM_CONTROL = "CartpoleSwingup", "CartpoleSwingupSparse", "BallInCupCatch", "FingerSpin"
GAMES = "Pong", "Breakout", "Boxing", "Qbert"
GOALS = 2000, 4000
SLOW = "--wrappers", "tasks:SlowSimulator", "--actors", 8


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


class Stopwatch:
    """The seconds until the last ten training episodes first average each of the GOALS."""

    def __init__(self):
        self._start, self.seconds = time.monotonic(), dict.fromkeys(GOALS, math.inf)

    def elapsed(self):
        return time.monotonic() - self._start

    def has_all(self, returns):
        for goal in GOALS:
            if len(returns) >= 10 and statistics.mean(returns[-10:]) >= goal:
                self.seconds[goal] = min(self.seconds[goal], self.elapsed())
        return max(self.seconds.values()) < math.inf


def our_seconds(seed, *flags):
    """`--stop-at-return` wants more evidence than ten episodes, so the run is stopped from here."""
    watch = Stopwatch()

    def done(folder):
        episodes = folder / "episodes.csv"
        rows = episodes.read_text().split("\n")[:-1] if episodes.exists() else []
        return watch.has_all([float(row["return"]) for row in csv.DictReader(rows)])

    run = train("HalfCheetah-v5", "--seed", seed, *flags, until=done)
    print(f"Seed {seed}: {run['steps']:,} steps in {run['seconds']:.0f} s", flush=True)
    return watch.seconds


def peer_seconds(seed, limit):
    """Stable-Baselines3's SAC on its defaults. A goal not met by `limit` counts as met then."""
    watch = Stopwatch()
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", "HalfCheetah-v5", seed=seed, device="cpu")

    def returns():
        return [episode["r"] for episode in model.ep_info_buffer][-10:]

    model.learn(200_000, lambda *_: not watch.has_all(returns()) and watch.elapsed() < limit)
    print(
        f"Seed {seed}: Stable-Baselines3 has {statistics.mean(returns()):,.0f} after "
        f"{model.num_timesteps:,} steps in {watch.elapsed():.0f} s",
        flush=True,
    )
    return {goal: min(seconds, limit) for goal, seconds in watch.seconds.items()}


def compare(ours, theirs, whose):
    for goal in GOALS:
        sides = [[run[goal] for run in side] for side in (ours, theirs)]
        listed = ["; ".join(f"{x:.0f}" for x in side) for side in sides]
        times = statistics.median(sides[1]) / statistics.median(sides[0])
        print(f"Seconds to {goal:,}: SAC {listed[0]}, {whose} {listed[1]}: {times:.1f}x sooner")


def slow_simulator(_, flags, args):
    """The target is 5 times sooner."""
    ours, theirs = (
        [our_seconds(seed, "--algo", algo, *SLOW, *flags) for seed in range(args.seeds)]
        for algo in ("sac", "ppo")
    )
    compare(ours, theirs, "PPO")


def peer(_, flags, args):
    """The target is 2 times sooner to 4,000. The peer is cut off at 3 times pronk's median."""
    ours = [our_seconds(seed, "--algo", "sac", *flags) for seed in range(args.seeds)]
    limit = 3 * statistics.median(run[max(GOALS)] for run in ours)
    compare(ours, [peer_seconds(seed, limit) for seed in range(args.seeds)], "Stable-Baselines3")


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
