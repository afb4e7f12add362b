"""Real parts of a run, put together in one process."""

import contextlib
import copy
import itertools
from pathlib import Path

import numpy as np
import torch
from pronk.actors.actor import collector_for
from pronk.actors.collector import Collector
from pronk.actors.groups import open_group
from pronk.actors.networks import Networks
from pronk.actors.probing.probe import ProbeOrders
from pronk.actors.probing.trial import examine
from pronk.config.resolved import EnvSettings
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.folder import write_config
from pronk.launch.run.prepare import complete
from pronk.learner.budget import Budget
from pronk.learner.checkpoints import Checkpoints
from pronk.learner.data.batch import Delivery, Stager
from pronk.learner.learner import Learner
from pronk.learner.progress import Progress
from pronk.learner.start import starting_models
from pronk.learner.trainer import Trainer
from pronk.policy.checkpoint import Checkpoint
from pronk.policy.inference import Inference
from pronk.policy.layouts import unroll_layouts
from pronk.protocol.wire.messages import Unroll
from pronk.system.imports import named
from pronk.system.timing import PhaseTimer


class Rig:
    """One actor's group and a learner, joined by the wire's own encoding."""

    def __init__(self, env, rows=4, unroll_steps=16, **settings):
        sizes = dict(unroll_steps=unroll_steps, batch_steps=rows * unroll_steps)
        with named(env) if callable(env) else contextlib.nullcontext(env) as name:
            self.settings = resolve(Config(env=name, **sizes | settings), "discrete")
            self.group = open_group(self.settings.environment, rows, 0)
        self.spaces = self.group.spaces
        self.model = starting_models(self.settings, self.spaces, None)[0]
        self.layout = unroll_layouts(self.settings, self.spaces)[0]
        self.collector = Collector(self.group, self.model, self.layout, seed=0)
        self.device = torch.device("cpu")
        self.stager = Stager(self.layout, self.settings.batch_unrolls, self.device)

    def trainer(self):
        """It shares the acting model, on the CPU."""
        return Trainer(self.settings, self.model, self.device)

    def apart(self, device, capture=None, autograd=True):
        """A function that updates a copy of the model on a device, and the trainer behind it."""
        device = torch.device(device)
        model = copy.deepcopy(self.model)
        graph = capture is not None
        trainer = Trainer(self.settings, model, device, capture, graph=graph)
        if autograd:
            trainer.algorithm.towers = None
        stager = Stager(self.layout, self.settings.batch_unrolls, device)

        def update(data, version):
            return trainer.update(
                stager.stage([Delivery(data, version)], version),
                version,
                Budget(version / 9, version / 9),
            )

        return update, trainer

    def encoded(self, inference=None):
        with torch.inference_mode():
            data = self.collector.unroll(inference or Inference(self.model), PhaseTimer(""))
        return Unroll(0, 0, 0, 0, *data.counts()), self.layout.encode(data)

    def unroll(self, inference=None):
        return self.layout.decode(*self.encoded(inference), self.group.size)

    def batch(self):
        return self.stager.stage([Delivery(self.unroll(), 0)], 0)

    def checkpoint(self):
        return Checkpoint(self.settings, self.spaces, self.model.state_dict(), {}, {"steps": 0})

    def with_opinions(self):
        """Give the policy strong, varied preferences, as training would."""
        self.trainer().update(self.batch(), 0)
        with torch.no_grad():
            self.model.policy_head.weight.normal_(0, 0.3)
        return self


class Recorded:
    """A source of batches and a sink for weights."""

    def __init__(self, rig, count):
        self.stager, self.published = rig.stager, {}
        self.unrolls = [rig.unroll() for _ in range(count)]

    def take(self, timeout_seconds):
        index = len(self.published) - 1
        return [self.stager.stage([Delivery(self.unrolls.pop(), 0)], index)] if self.unrolls else []

    def publish(self, version, block):
        self.published[version] = block()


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


def in_one_process(env, **asked):
    """Train with the settings that a run would have, but with no other process. Return the learner.

    One actor's collector and the learner take turns, so the result depends on the seed alone.
    """
    sent, config = [], Config(env=env, **asked)
    examine(
        ProbeOrders(EnvSettings.of(config, asked.get("frame_stack")), config.seed, 20.0),
        sent.append,
    )
    settings, spaces = complete(config, sent[0]), sent[0].spaces
    size = settings.envs_per_actor or settings.batch_unrolls
    group = open_group(settings.environment, size, settings.seed, expected=spaces)
    device, layouts = torch.device("cpu"), unroll_layouts(settings, spaces)
    models = starting_models(settings, spaces, None)
    networks = Networks(settings, copy.deepcopy(models), lambda _: None)
    collector = collector_for(group, networks, layouts, settings.seed)
    stagers = [Stager(layout, settings.batch_unrolls + size, device) for layout in layouts]

    tickets = itertools.count()

    class Both:
        def publish(self, version, block):
            self.version = version
            networks.load(np.frombuffer(block(), np.uint8))

        def take(self, timeout_seconds):
            parts = []
            while sum(map(len, parts)) < settings.batch_unrolls:
                parts.append(self.unroll())
            shares = ([x for x in parts if x.data.policy == i] for i in range(len(models)))
            return [stagers[x[0].data.policy].stage(x, self.version) for x in shares if x]

        def unroll(self):
            with torch.inference_mode():
                data = collector.collect(networks, PhaseTimer(""), ticket := next(tickets))
            info, oldest = group.info.take(), collector.oldest
            header = Unroll(0, ticket, 0, 0, *data.counts(), 0, info, data.policy, oldest=oldest)
            layout = layouts[data.policy]
            return Delivery(
                layout.decode(header, layout.encode(data), size), self.version, "", header
            )

    both = Both()
    learner = Learner([Trainer(settings, x, device) for x in models], Progress(), both, both, 0.0)
    while learner.progress.steps < settings.steps:
        learner.step()
    return learner


def saved(learner, run="run"):
    """A run folder with the learner's checkpoint."""
    Path(run).mkdir()
    write_config(Path(run), learner.settings)
    Checkpoints(Path(run), learner.trainers, learner.progress).save()
    return run
