"""PPO with the settings that RL Baselines3 Zoo has tuned, until its last 20 episodes reach a goal.

zoo_run.py stable_baselines3|sbx ENV ZOO_NAME SEED GOAL
"""

import importlib
import statistics
import sys
from functools import partial
from importlib.metadata import distribution
from types import SimpleNamespace

import torch
import yaml
from sb3_envs import make
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

library, name, zoo_name, seed, goal = *sys.argv[1:4], int(sys.argv[4]), float(sys.argv[5])
torch.set_num_threads(1)
tuned = distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams/ppo.yml")
settings = yaml.safe_load(tuned.read_text())[zoo_name]
layers = torch.nn
if library == "sbx":  # It has no state-dependent exploration.
    settings = {key: x for key, x in settings.items() if "sde" not in key}
    layers = SimpleNamespace(ReLU=importlib.import_module("flax.linen").relu)
if "policy_kwargs" in settings:  # The Zoo writes these as Python.
    settings["policy_kwargs"] = eval(settings["policy_kwargs"], {"nn": layers})


def monitored(index):
    return Monitor(make(name, 1000 * seed + index))


envs = DummyVecEnv([partial(monitored, index) for index in range(settings.pop("n_envs", 1))])
if settings.pop("normalize", False):
    envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
del settings["n_timesteps"]
model = importlib.import_module(library).PPO(env=envs, seed=seed, device="cpu", **settings)


def goes_on(names, _):
    if len(model.ep_info_buffer) < 20 or not names["dones"].any():
        return True
    return statistics.fmean([episode["r"] for episode in model.ep_info_buffer][-20:]) < goal


model.learn(10**12, callback=goes_on)
