"""Sample Factory's trained steps per second, in its fastest layout for a few cores.

Usage: python sample_factory_run.py reference|cheap SECONDS. The rate is the last line printed.
"""

import os
import sys
import tempfile
import time

os.environ["OMP_NUM_THREADS"] = "1"

import gymnasium as gym
import numpy as np
from ale_py import roms
from ale_py._ale_py import ALEVectorInterface
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

PONG_ENVS = 32
COMMON = """--device=cpu --async_rl=True --batched_sampling=True --num_workers=1
--worker_num_splits=1 --rollout=32 --batch_size=256 --num_epochs=1 --use_rnn=False --recurrence=1
--summaries_use_frameskip=False --set_workers_cpu_affinity=False --normalize_input=False"""
WORKLOADS = {
    "reference": """--env=pong --num_envs_per_worker=1 --num_batches_per_epoch=4
    --encoder_conv_architecture=convnet_atari --nonlinearity=relu --obs_scale=255""",
    "cheap": """--env=cartpole --num_envs_per_worker=64 --num_batches_per_epoch=8
    --encoder_mlp_layers 64 64 --nonlinearity=tanh --actor_critic_share_weights=False""",
}


class BatchedPong(gym.Env):
    """The same native emulator batch that pronk's actors step."""

    num_agents = PONG_ENVS
    is_multiagent = True
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def __init__(self, *_, **__):
        self.ale = ALEVectorInterface(
            rom_path=roms.get_rom_path("pong"),
            num_envs=PONG_ENVS,
            num_threads=1,
            autoreset_mode="SameStep",
        )

    def reset(self, **_):
        frames, _ = self.ale.reset(np.arange(PONG_ENVS), np.arange(PONG_ENVS))
        return frames, {}

    def step(self, actions):
        self.ale.send(np.asarray(actions, np.int32), np.ones(PONG_ENVS, np.float32))
        frames, rewards, terminated, truncated, _ = self.ale.recv()
        return frames, rewards.astype(np.float32), terminated, truncated, [{}] * PONG_ENVS


def make_cartpole(*_, **__):
    return gym.make("CartPole-v1")


class Clock(AlgoObserver):
    """Notes the time of each rise in the count of trained steps."""

    def __init__(self):
        self.marks = []

    def on_training_step(self, runner, _iteration):
        self.marks.append((time.monotonic(), runner.env_steps.get(0, 0)))
        # Release 2.1.1 never advances the counter that --train_for_seconds reads.
        runner.total_train_seconds = self.marks[-1][0] - self.marks[0][0]


def main(workload, seconds):
    register_env("pong", BatchedPong)
    register_env("cartpole", make_cartpole)
    with tempfile.TemporaryDirectory() as folder:
        argv = f"{COMMON} {WORKLOADS[workload]} --train_for_seconds={seconds}".split()
        argv.append(f"--train_dir={folder}")
        parser, _ = parse_sf_args(argv)
        _, runner = make_runner(parse_full_cfg(parser, argv))
        clock = Clock()
        runner.register_observer(clock)
        runner.init()
        runner.run()
    (start, before), (end, after) = clock.marks[2], clock.marks[-1]
    print(round((after - before) / (end - start)))


if __name__ == "__main__":
    main(*sys.argv[1:])
