"""The cost of each part of a run, measured alone on one thread."""

import contextlib
import dataclasses
import time
from dataclasses import dataclass

import numpy as np
import psutil
import torch

from ..actors._collector import Collector
from ..actors._inference import fastest_inference
from ..actors._open_group import open_group
from ..learner._batch import Rows, Stager, random_rows
from ..learner._graph import WARM_UP_UPDATES, GraphedUpdate
from ..learner._replay import KEPT_BATCHES
from ..learner._trainer import Trainer
from ..policy._model import Model
from ..policy._weights import WeightsLayout
from ..protocol._config import Config, batch_unrolls
from ..protocol._timing import PhaseTimer, since
from ..protocol._unroll import UnrollLayout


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
    config: Config, model: Model, envs: int, seconds: float, step_seconds: float = 0.0
) -> ActorCosts:
    """Run an actor's own loop. For a slow simulator, unrolls are shortened to fit the time."""
    steps = config.unroll_steps
    steps = max(1, min(steps, int(seconds / 2 / max(envs * step_seconds, 1e-9))))
    short = dataclasses.replace(
        config, unroll_steps=steps, batch_steps=steps * batch_unrolls(config), minibatch_steps=1
    )
    layout = UnrollLayout(short, model.spaces)
    weights = WeightsLayout(model, narrow=config.precision == "auto")
    block = weights.pack().numpy().copy()
    memory = psutil.Process().memory_info().rss
    with contextlib.closing(open_group(config, envs, config.seed)) as group:
        memory = psutil.Process().memory_info().rss - memory
        collector = Collector(group, model, layout, config.seed)
        inference = fastest_inference(model, config, group.observations, lambda _: None)
        timer, unrolls, size = PhaseTimer("weights"), 0, 0
        before, cpu, deadline = timer.totals(), time.process_time(), time.monotonic() + seconds
        while not unrolls or time.monotonic() < deadline:
            timer.enter("weights")
            weights.unpack(block)
            inference.refresh(group.observations)
            size += sum(map(len, layout.encode(collector.unroll(inference, timer).arrays)))
            unrolls += 1
        total = unrolls * steps * group.size
        spent = {name: value / total for name, value in since(timer.totals(), before).items()}
        cpu = (time.process_time() - cpu) / total
        unshortened = spent["weights"] * steps / config.unroll_steps
        return ActorCosts(
            group.size, spent["env"], spent["inference"], spent["encode"], unshortened,
            cpu - spent["weights"] + unshortened, size / total, max(0, memory),
        )  # fmt: skip


def measure_learner(trainer: Trainer, seconds: float) -> LearnerCosts:
    """Update again and again, with however many threads torch has been given."""
    config, model = trainer.config, trainer.model
    layout = UnrollLayout(config, model.spaces)
    rows = Rows(random_rows(layout, batch_unrolls(config)), 0)
    stager = Stager(layout, batch_unrolls(config), trainer.device)
    for _ in range(WARM_UP_UPDATES if isinstance(trainer.optimise, GraphedUpdate) else 1):
        trainer.update(stager.stage([rows], 0), 0, 0.0).tolist()
    start, cpu, steps = time.monotonic(), time.process_time(), 0
    while not steps or time.monotonic() < start + seconds:
        trainer.update(stager.stage([rows], 0), 0, 0.0).tolist()
        steps += config.batch_steps
    wall, cpu = time.monotonic() - start, time.process_time() - cpu
    return LearnerCosts(wall / steps, cpu / steps, _device_memory(trainer, rows))


def _device_memory(trainer: Trainer, rows: Rows) -> int:
    model, config = trainer.model, trainer.config
    kept: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim and len(tensor) == 1:  # an activation of the one observation
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor

    raw = [np.zeros((1, *x.shape), x.stored_dtype) for x in model.spaces.observation.leaves]
    one = model.arrange([torch.from_numpy(array).to(trainer.device) for array in raw])
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.encode(one)
    trained = (1 + config.replay) * config.batch_steps
    at_once = trained if config.algo == "a2c" else config.minibatch_steps
    weights = 4 * sum(p.nbytes for p in model.parameters())  # with gradients and Adam's moments
    batch = (2 + KEPT_BATCHES * bool(config.replay)) * sum(x.nbytes for x in rows.arrays.values())
    batch += 2 * trained * sum(x.nbytes for x in one)
    return weights + batch + 2 * at_once * sum(kept.values())
