"""Sample Factory's APPO, on its defaults for vectors, with a simulator that waits 20 ms.

sample_factory_slow.py ENV WORKERS SEED RETURN SECONDS. It prints "reached" if the last 20 episodes
average RETURN within SECONDS.
"""

import functools
import os
import sys
import tempfile
import time

os.environ["OMP_NUM_THREADS"] = "1"

import gymnasium as gym
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

SETTINGS = """--env=slow --device=cpu --use_rnn=False --recurrence=1 --num_envs_per_worker=2
--encoder_mlp_layers 128 128 --stats_avg=20 --set_workers_cpu_affinity=False"""


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


def make(name, *_, **__):
    return Slow(gym.make(name))


class Goal(AlgoObserver):
    def __init__(self, aim, deadline):
        self.aim, self.deadline = aim, deadline

    def on_training_step(self, runner, _iteration):
        returns = runner.policy_avg_stats.get("reward", [[]])[0]
        if reached := len(returns) >= 20 and sum(returns) / len(returns) >= self.aim:
            print("reached", flush=True)
        if reached or time.monotonic() > self.deadline:
            runner.total_train_seconds = float("inf")  # That ends the run.


def main(name, workers, seed, aim, seconds):
    goal = Goal(float(aim), time.monotonic() + float(seconds))
    register_env("slow", functools.partial(make, name))
    with tempfile.TemporaryDirectory() as folder:
        argv = [
            *f"{SETTINGS} --num_workers={workers} --seed={seed}".split(),
            f"--train_dir={folder}",
        ]
        _, runner = make_runner(parse_full_cfg(parse_sf_args(argv)[0], argv))
        runner.register_observer(goal)
        runner.init()
        runner.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
