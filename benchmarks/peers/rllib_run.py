"""RLlib's APPO on the reference workload, with a local learner and a runner on each other core.

Usage: python rllib_run.py reference SECONDS. The last line printed is the steps per second.
Ray calls cloud metadata addresses when it starts, so this runs only where loopback is all there is.
"""

import os
import socket
import sys
import time

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Run this in a network namespace that has only loopback, as speed.py does.")
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import gymnasium as gym
import ray
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.tune import register_env

CORES = len(os.sched_getaffinity(0))
NATURE_CNN = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    head_fcnet_hiddens=[512],
    vf_share_layers=True,
)


def pong(_):
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
    return wrap_atari_for_new_api_stack(env, dim=84, framestack=4)


def trained(appo):
    """The time and the steps so far, after the next iteration that reports them."""
    while True:
        result = appo.train().get("learners", {}).get("default_policy", {})
        if steps := result.get("num_module_steps_trained_lifetime"):
            return time.monotonic(), steps


if __name__ == "__main__":
    ray.init(num_cpus=CORES, include_dashboard=False, log_to_driver=False)
    register_env("pong", pong)
    appo = (
        APPOConfig()
        .environment("pong")
        .env_runners(
            num_env_runners=CORES - 1, num_envs_per_env_runner=8, rollout_fragment_length=32
        )
        .learners(num_learners=0)
        .training(train_batch_size_per_learner=256, circular_buffer_iterations_per_batch=1)
        .rl_module(model_config=NATURE_CNN)
        .reporting(min_time_s_per_iteration=5)
        .build_algo()
    )
    first = last = trained(appo)
    while last[0] < first[0] + float(sys.argv[2]):
        last = trained(appo)
    appo.stop()
    ray.shutdown()
    print(round((last[1] - first[1]) / (last[0] - first[0])))
