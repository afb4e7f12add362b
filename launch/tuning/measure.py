"""The cost of each part of a run, measured alone on one thread."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil
import torch

from ...actors.actor import collector_for
from ...actors.envs.group import EnvGroup
from ...actors.groups import open_group
from ...actors.networks import Networks
from ...config.resolved import Settings
from ...learner.budget import Budget
from ...learner.data.batch import Delivery, Stager, random_unroll
from ...learner.device.graph import WARM_UP_UPDATES
from ...learner.trainer import Trainer
from ...policy.layouts import unroll_layouts
from ...policy.model import Model
from ...policy.weights import weights_layout
from ...system.timing import PhaseTimer, since
from ..run.memory import memory_needs


@dataclass(frozen=True)
class ActorCosts:
    """Seconds for one step, in a group of this size."""

    envs: int
    simulator: float
    inference: float
    encode: float
    weights: float
    """Loading one new version for each unroll."""
    cpu: float
    """How much of their sum was spent computing."""
    bytes_per_step: float
    memory: int
    """The bytes that the group took."""

    @property
    def seconds(self) -> float:
        return self.simulator + self.inference + self.encode + self.weights


@dataclass(frozen=True)
class LearnerCosts:
    seconds: float
    cpu: float
    """Both for one step, including the pass that computes V-trace targets."""
    device_memory: int
    """An estimate from the sizes of the weights, the batch and the activations."""


@torch.inference_mode()
def measure_actor(
    settings: Settings,
    models: Sequence[Model],
    envs: int,
    seconds: float,
    step_seconds: float = 0.0,
) -> ActorCosts:
    """Run an actor's own loop. For a slow simulator, unrolls are shortened to fit the time."""
    steps = settings.unroll_steps
    steps = max(1, min(steps, int(seconds / 2 / max(envs * step_seconds, 1e-9))))
    short = dataclasses.replace(
        settings, unroll_steps=steps, batch_steps=steps * settings.batch_unrolls, minibatch_steps=1
    )
    spaces, networks = models[0].spaces, Networks(settings, models, lambda _: None)
    layouts, block = unroll_layouts(short, spaces), weights_layout(settings, models).pack().numpy()
    memory = psutil.Process().memory_info().rss
    group = open_group(
        settings.environment,
        envs,
        settings.seed,
        expected=spaces,
        repeatable=settings.deterministic,
    )
    with contextlib.closing(group):
        memory = psutil.Process().memory_info().rss - memory
        collector = collector_for(group, networks, layouts, settings.seed)
        if isinstance(group, EnvGroup):
            networks.inference(0, group.observations)  # Choosing it is no part of a step's cost.
        timer, unrolls, size = PhaseTimer("weights"), 0, 0
        before, cpu, deadline = timer.totals(), time.process_time(), time.monotonic() + seconds
        while not unrolls or time.monotonic() < deadline:
            timer.enter("weights")
            networks.load(block)
            data = collector.collect(networks, timer)
            size += sum(map(len, layouts[data.policy].encode(data)))
            unrolls += len(data) / group.size
        total = unrolls * steps * group.size
        spent = {name: value / total for name, value in since(timer.totals(), before).items()}
        cpu = (time.process_time() - cpu) / total
        unshortened = spent["weights"] * steps / settings.unroll_steps
        return ActorCosts(
            group.size,
            spent["env"],
            spent["inference"],
            spent["encode"],
            unshortened,
            cpu - spent["weights"] + unshortened,
            size / total,
            max(0, memory),
        )


def measure_learner(trainer: Trainer, seconds: float) -> LearnerCosts:
    """Update again and again, with however many threads torch has been given, and uncompiled."""
    settings, model = trainer.settings, trainer.model
    layout = unroll_layouts(settings, model.spaces)[0]
    rows = Delivery(random_unroll(layout, settings.batch_unrolls), 0)
    stager = Stager(layout, settings.batch_unrolls, trainer.device)
    for _ in range(WARM_UP_UPDATES if trainer.graph else 1):
        trainer.update(stager.stage([rows], 0), 0).tolist()
    start, cpu, steps = time.monotonic(), time.process_time(), 0
    with ThreadPoolExecutor(1) as server:  # As in a run, the next batch is staged meanwhile.
        staged = server.submit(stager.stage, [rows], 0)
        while not steps or time.monotonic() < start + seconds:
            batch, steps = staged.result(), steps + settings.batch_steps
            staged = server.submit(stager.stage, [rows], steps // settings.batch_steps)
            trainer.update(batch, 0, Budget(hurried=True)).tolist()
    wall, cpu = time.monotonic() - start, time.process_time() - cpu
    memory = sum(need.size for need in memory_needs(settings, model.spaces) if need.on_device)
    return LearnerCosts(wall / steps, cpu / steps, memory)
