"""Several agents on default settings. It needs `pip install pettingzoo pygame-ce mpe2`.

Further flags go to `pronk train`.
"""

from benchmarks.harness import evaluate, train
from benchmarks.learning.by_seed import run_by_seed

GAMES = "--episodes", 1000
SPEAKER_LISTENER = "mpe2:mpe/simple_speaker_listener-v4"


def rates(result):
    return ", ".join(f"{name} {result[f'{name}_rate']:.1%}" for name in ("win", "draw", "loss"))


def tic_tac_toe(run, flags):
    train("classic/tictactoe-v3", "--self-play", "--steps", "500k", *flags, keep=run)
    result = evaluate(run, "--opponent", "random", "--greedy", *GAMES)
    return f"greedy against random: {rates(result)}"


def connect_four(run, flags):
    summary = train("classic/connect_four-v3", "--self-play", "--steps", "500k", *flags, keep=run)
    snapshots = {int(path.stem[5:]): path for path in (run / "snapshots").iterdir()}
    early = min(steps for steps in snapshots if steps >= summary["steps"] / 4)
    random, earlier = (evaluate(run, "--opponent", x, *GAMES) for x in ("random", snapshots[early]))
    return f"against random: {rates(random)}; against step {early:,}: {rates(earlier)}"


def speaker_listener(run, flags):
    train(SPEAKER_LISTENER, "--steps", "1M", *flags, keep=run)
    return f"return {evaluate(run, '--episodes', 600)['mean_return']:.2f}"


def deaf_listener(run, flags):
    """The yardstick for that: the same training, with a speaker whose words are cut off."""
    return speaker_listener(run, ["--wrappers", "tasks:without_speech", *flags])


run_by_seed(__doc__, tic_tac_toe, connect_four, speaker_listener, deaf_listener)
