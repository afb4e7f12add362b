"""The Atari recipe on default settings. Each part takes from half an hour to several hours."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from harness import evaluate, machine, train

# The usual scores of a random policy and of a human.
GAMES = {
    "Pong": (-20.7, 14.6), "Breakout": (1.7, 30.5), "Boxing": (0.1, 12.1),
    "Qbert": (163.9, 13455), "Seaquest": (68.4, 42054.7), "MsPacman": (307.3, 6951.6),
    "BattleZone": (2360, 37187.5), "RoadRunner": (11.5, 7845),
}  # fmt: skip
TOGETHER = "Pong", "Breakout", "Boxing", "MsPacman"


def described(run):
    taken = run["steps"] + run["dropped_steps"]
    return f"{taken:,} steps taken, at {run['steps_per_second']:,.0f} steps/s"


def eight_games(folder, flags):
    """With sticky actions, for 500k steps: the interquartile mean of the normalised scores."""
    scores = []
    for game, (random, human) in GAMES.items():
        run = train(f"ALE/{game}-v5", "--steps", "500k", *flags, keep=folder / game)
        scores.append((run["recent_return"] - random) / (human - random))
        print(f"{game}: {run['recent_return']:.1f} in the last 20 games, {described(run)}")
    print(f"IQM {statistics.fmean(sorted(scores)[2:-2]):.2f}")


def many_envs(folder, flags):
    """Pong without sticky actions, by pronk eval."""
    for envs, steps in (128, "400k"), (512, "800k"):
        sizes, keep = ("--envs", envs, "--steps", steps), folder / f"pong-{envs}"
        run = train("PongNoFrameskip-v4", *sizes, *flags, keep=keep)
        print(f"{envs} environments: {evaluate(keep)['mean_return']:.1f}, {described(run)}")


def one_agent(folder, flags):
    """Four games in one agent, against an agent for each, with 250k steps of each game."""
    names = [f"ALE/{game}-v5" for game in TOGETHER]
    tasks = train(*names, "--steps", "1M", *flags, keep=folder / "together")["tasks"]
    for game, name in zip(TOGETHER, names, strict=True):
        alone = train(name, "--steps", "250k", *flags, keep=folder / f"{game}-alone")
        scores, random = (tasks[name]["recent_return"], alone["recent_return"]), GAMES[game][0]
        share = (scores[0] - random) / (scores[1] - random)
        print(f"{game}: {scores[0]:.1f} together, {scores[1]:.1f} alone, {share:.0%} of the gain")


PARTS = {part.__name__.replace("_", "-"): part for part in (eight_games, many_envs, one_agent)}
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("part", choices=PARTS)
parser.add_argument("--keep", type=Path, help="a folder for the runs")
args, more = parser.parse_known_args()
sys.stdout.reconfigure(line_buffering=True)
print(machine(), *more)
with tempfile.TemporaryDirectory() as temporary:
    PARTS[args.part](args.keep or Path(temporary), more)
