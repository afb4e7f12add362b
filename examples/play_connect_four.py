"""Play Connect Four against a trained policy in the terminal.

pronk train classic/connect_four-v3 --self-play --run-dir runs/connect-four
python play_connect_four.py runs/connect-four
"""

import argparse
import sys

import pettingzoo
from pronk.launch import ConfigError
from pronk.policy import load_policy


def show(observation):
    print("\n1 2 3 4 5 6 7")
    for row in observation["observation"]:
        print(*("X" if yours else "O" if theirs else "." for yours, theirs in row))


def ask(observation):
    columns = [str(column + 1) for column, free in enumerate(observation["action_mask"]) if free]
    while (typed := input("Your column (you are X): ").strip()) not in columns:
        print(f"Type one of {', '.join(columns)}.")
    return int(typed) - 1


def play(policy, you):
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    env.reset()
    for agent in env.agent_iter():
        observation, reward, over, _, _ = env.last()
        if agent == you:
            show(observation)
        if agent == you and over:
            return {1: "You win.", 0: "It is a draw.", -1: "The policy wins."}[reward]
        if over:
            env.step(None)
        else:
            env.step(ask(observation) if agent == you else policy.act(observation, greedy=True))


parser = argparse.ArgumentParser(description="Play Connect Four against a trained policy.")
parser.add_argument("run", help="a run folder")
parser.add_argument("--second", action="store_true", help="let the policy begin")
args = parser.parse_args()
try:
    print(play(load_policy(args.run), f"player_{int(args.second)}"))
except ConfigError as error:
    sys.exit(str(error))
except (EOFError, KeyboardInterrupt):
    print()
