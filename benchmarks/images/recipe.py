"""The recipe for images on default settings. A part takes from minutes to hours.

Further flags go to `pronk train`.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import evaluate, machine, release, train, train_once
from benchmarks.images.curves import plot_breakout, plot_games
from benchmarks.images.games import GAMES, iqm

TOGETHER = "Pong", "Breakout", "Boxing", "MsPacman"
MANY = {8: "250k", 16: "250k", 128: "400k", 512: "800k"}  # environments, and their budget of steps
EARLIER_RELEASE = "4731c20"


def described(run):
    taken = run["steps"] + run["dropped_steps"]
    kl = max(line.get("kl") or 0 for line in run["metrics"])
    return f"{taken:,} steps taken in {run['seconds']:.0f} s, with a KL of at most {kl:.2f}"


def eight_games(folder, flags, args):
    """With sticky actions, for 500k steps: the interquartile mean of the normalised scores."""
    runs = {}
    for game in args.games:
        runs[game] = run = train_once(
            f"ALE/{game}-v5", "--steps", "500k", *flags, keep=folder / game
        )
        print(f"{game}: {run['recent_return']:.1f} in the last 20 games, {described(run)}")
    if len(runs) == len(GAMES):
        print(f"IQM {iqm(runs[game]['recent_return'] for game in GAMES):.2f}")
    if args.plot:
        plot_games(runs, args.plot)


def breakout(folder, flags, args):
    """Without sticky actions, for 5M steps."""
    run = train_once("BreakoutNoFrameskip-v4", "--steps", "5M", *flags, keep=folder / "breakout")
    print(f"{run['mean_return']:.1f} in the last 100 games, {described(run)}")
    for name, games in ("recent_return", 20), ("mean_return", 100):
        if line := next((x for x in run["metrics"] if (x[name] or 0) >= 400), None):
            when = f"{line['steps']:,} steps and {line['seconds'] / 60:.0f} minutes"
            print(f"The last {games} games averaged 400 after {when}")
    if args.plot:
        plot_breakout(run, args.plot)


def many_envs(folder, flags, args):
    """Pong without sticky actions, by pronk eval."""
    for envs in args.sizes:
        sizes, keep = ("--envs", envs, "--steps", MANY[envs]), folder / f"pong-{envs}"
        run = train_once("PongNoFrameskip-v4", *sizes, *flags, keep=keep)
        print(f"{envs} environments: {evaluate(keep)['mean_return']:.1f}, {described(run)}")


def of_envpool(name, task, steps):
    def part(folder, flags, _):
        run = train_once(f"envpool/{task}", "--steps", steps, *flags, keep=folder / name)
        highest = max(line["mean_return"] or -math.inf for line in run["metrics"])
        scores = f"{run['mean_return']:.1f} in the last 100 episodes, and {highest:.1f} at best"
        print(f"{scores}, {described(run)}")

    part.__name__ = name
    return part


starpilot = of_envpool("starpilot", "StarpilotEasy-v0", "1M")
car_racing = of_envpool("car_racing", "CarRacing-v3", "500k")


def one_agent(folder, flags, _):
    """Four games in one agent, against an agent for each, with 250k steps of each game."""
    names = [f"ALE/{game}-v5" for game in TOGETHER]
    tasks = train_once(*names, "--steps", "1M", *flags, keep=folder / "together")["tasks"]
    for game, name in zip(TOGETHER, names, strict=True):
        alone = train_once(name, "--steps", "250k", *flags, keep=folder / f"{game}-alone")
        scores, random = (tasks[name]["recent_return"], alone["recent_return"]), GAMES[game][0]
        share = (scores[0] - random) / (scores[1] - random)
        print(f"{game}: {scores[0]:.1f} together, {scores[1]:.1f} alone, {share:.0%} of the gain")


def speed(_, flags, __):
    """The recipe's steps per second, against those of an earlier release's."""
    words, ratios = ("ALE/Breakout-v5", "--steps", "500k", *flags), []
    with release(EARLIER_RELEASE) as prefix:
        for _ in range(3):
            now = train(*words, stop_after=20)["steps_per_second"]
            then = train(*words, stop_after=20, prefix=prefix)["steps_per_second"]
            ratios.append(now / then)
            print(f"  {now:,.0f} steps/s, and {then:,.0f} in {EARLIER_RELEASE}")
    print(f"The recipe has {statistics.median(ratios):.2f} times that release's speed")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (eight_games, breakout, many_envs, starpilot, car_racing, one_agent, speed)
}
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("part", choices=PARTS)
parser.add_argument("--keep", type=Path, help="a folder for the runs; unfinished ones resume")
parser.add_argument("--plot", type=Path, help="a picture, for eight-games and breakout")
parser.add_argument("--games", nargs="+", choices=GAMES, default=GAMES, help="some of the eight")
parser.add_argument("--sizes", nargs="+", type=int, choices=MANY, default=MANY, help="of many-envs")
options, more = parser.parse_known_args()
sys.stdout.reconfigure(line_buffering=True)
print(machine(), *more)
with tempfile.TemporaryDirectory() as temporary:
    PARTS[options.part](options.keep or Path(temporary), more, options)
