"""The learner alone, Pong end to end, and the time to +18, on whatever --device auto finds."""

import statistics

import torch
from harness import machine, train
from pronk.actors._open_group import open_group
from pronk.launch._measure import measure_learner
from pronk.learner._device import choose_device
from pronk.learner._learner import starting_model
from pronk.learner._trainer import Trainer
from pronk.protocol._config import Config
from pronk.protocol._machine import usable_cores
from pronk.protocol._presets import resolve
from sides import PONG, emulator_rate

device = choose_device("auto")
print(machine(), "and", torch.cuda.get_device_name() if device.type == "cuda" else "no GPU")
torch.backends.cudnn.benchmark = True
config = resolve(Config(env=PONG, epochs=1), "atari-large")
model = starting_model(config, open_group(config, 1, 0).spaces, None)
rate = 1 / measure_learner(Trainer(config, model, device), 10).seconds
print(f"learner alone, Nature CNN, one epoch: {rate:,.0f} steps/s")

bare = usable_cores() * emulator_rate()
seconds = max(60, 10 * config.batch_steps / min(rate, bare))  # Ten batches, on a slow machine too.
run = train(PONG, "--preset", "atari-large", "--epochs", 1, "--seconds", round(seconds))
uses = [line["gpu_use"] for line in run["metrics"][5:] if "gpu_use" in line]
print(
    f"end to end: {run['steps_per_second']:,.0f} steps/s, {run['steps_per_second'] / bare:.0%} of "
    "the emulator's on all cores" + (f", GPU use {statistics.mean(uses):.0%}" if uses else "")
)
print(run["verdict"]["text"])

ends = "--stop-at-return", 18, "--steps", "300k", "--seconds", 300
run = train(PONG, "--preset", "atari-fast", *ends)
print(f"Pong at {run['recent_return']} after {run['steps']:,} steps and {run['seconds']:.0f} s")
