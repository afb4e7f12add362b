"""Real parts of a run, put together in one process."""

import copy

import numpy as np
import torch
from pronk.actors._collector import Collector
from pronk.actors._inference import Inference
from pronk.actors._open_group import open_group
from pronk.learner._batch import Rows, Stager
from pronk.learner._learner import starting_model
from pronk.learner._trainer import Trainer
from pronk.policy._checkpoint import Checkpoint
from pronk.protocol._config import Config, batch_unrolls
from pronk.protocol._messages import Unroll
from pronk.protocol._presets import resolve
from pronk.protocol._timing import PhaseTimer
from pronk.protocol._unroll import UnrollLayout


class Rig:
    """One actor's group and a learner, joined by the wire's own encoding."""

    def __init__(self, env, rows=4, unroll_steps=16, factory=None, **settings):
        sizes = dict(unroll_steps=unroll_steps, batch_steps=rows * unroll_steps)
        self.config = resolve(Config(env=env, **sizes | settings), "discrete")
        self.group = open_group(self.config, rows, 0, factory=factory)
        self.spaces = self.group.spaces
        self.model = starting_model(self.config, self.spaces, None)
        self.layout = UnrollLayout(self.config, self.spaces)
        self.collector = Collector(self.group, self.model, self.layout, seed=0)
        self.device = torch.device("cpu")
        self.stager = Stager(self.layout, batch_unrolls(self.config), self.device)

    def trainer(self):
        """It shares the acting model, on the CPU."""
        return Trainer(self.config, self.model, self.device)

    def apart(self, device, capture=None):
        """A function that updates a copy of the model on a device, and the trainer behind it."""
        device = torch.device(device)
        trainer = Trainer(self.config, copy.deepcopy(self.model), device, capture)
        stager = Stager(self.layout, batch_unrolls(self.config), device)

        def update(arrays, version):
            return trainer.update(
                stager.stage([Rows(arrays, version)], version), version, version / 9
            )

        return update, trainer

    def encoded(self, inference=None):
        with torch.inference_mode():
            result = self.collector.unroll(inference or Inference(self.model), PhaseTimer(""))
        counts = (len(result.arrays[name]) for name in ("flags", "finals0", "episodes"))
        return Unroll(0, 0, 0, 0, *counts, result.invalid_steps), self.layout.encode(result.arrays)

    def arrays(self, inference=None):
        return self.layout.decode(*self.encoded(inference), self.group.size)

    def batch(self):
        return self.stager.stage([Rows(self.arrays(), 0)], 0)

    def checkpoint(self):
        return Checkpoint(self.config, self.spaces, self.model.state_dict(), {}, {"steps": 0})

    def with_opinions(self):
        """Give the policy strong, varied preferences, as training would."""
        self.trainer().update(self.batch(), 0, 0.0)
        with torch.no_grad():
            self.model.policy_head.weight.normal_(0, 0.3)
        return self


def filled_spaces_env(observation_space, action_space):
    """A factory for an environment that samples its observations and checks its actions."""
    import gymnasium as gym

    class Sampled(gym.Env):
        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return observation_space.sample(), {}

        def step(self, action):
            assert action_space.contains(action), action
            ends = self.np_random.random(2) < 0.1
            return observation_space.sample(), np.float32(1), ends[0], ends[1], {}

    observation_space.seed(0)
    return Sampled
