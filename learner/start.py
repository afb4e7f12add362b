"""What a run starts from: its device and its first weights."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator

import torch

from ..config.resolved import Settings
from ..policy.checkpoint import Checkpoint
from ..policy.layouts import unroll_layouts
from ..policy.model import Model
from ..policy.part_checks import check_parts
from ..policy.restoring import load_weights, resized
from ..policy.squashed import Squashed
from ..protocol.spaces.spaces import Spaces
from ..system.errors import ConfigError
from .data.batch import Batch, Delivery, Stager, random_unroll
from .data.warm_start import Unfit, take_what_fits
from .device.choice import DeviceChoice, choose_device, threads_help
from .device.graph import WARM_UP_UPDATES
from .optim import motion
from .trainer import Trainer

log = logging.getLogger("pronk")


@contextlib.contextmanager
def learner_device(settings: Settings, spaces: Spaces) -> Iterator[DeviceChoice]:
    """Choose the device. While the context lasts, torch is set up for it."""
    if settings.own_parts.keys() & {"algo", "memory", "distribution"}:
        for own in spaces.policies:
            with torch.random.fork_rng(devices=[]):
                check_parts(settings, Model(settings, own))
        _try_update(settings, spaces, torch.device("cpu"))
    trial = functools.partial(_try_update, settings, spaces)
    race = functools.partial(_cpu_is_faster, settings, spaces)
    with choose_device(settings, trial, race) as choice:
        yield choice


def _trials(
    settings: Settings, spaces: Spaces, device: torch.device, *, graph: bool = False
) -> Iterator[tuple[Trainer, Batch]]:
    """For each policy, a trainer like the run's and a batch of noise."""
    settings = dataclasses.replace(settings, compile="off")
    for own, layout in zip(spaces.policies, unroll_layouts(settings, spaces), strict=True):
        with torch.random.fork_rng(devices=[]):
            trainer = Trainer(settings, Model(settings, own), device, graph=graph)
        rows = settings.batch_unrolls
        noise = Delivery(random_unroll(layout, rows), 0)
        yield trainer, Stager(layout, rows, device).stage([noise], 0)


def _try_update(settings: Settings, spaces: Spaces, device: torch.device) -> None:
    for trainer, batch in _trials(settings, spaces, device):
        head = trainer.model.policy_head.weight.clone()
        found = trainer.update(batch, 0).tolist()
        norm = dict(zip(trainer.statistics, found, strict=True)).get("grad_norm", 0)
        if "algo" in settings.own_parts and not math.isfinite(norm):
            raise ConfigError(
                f"In a trial update on random numbers, the loss of algo {settings.algo} or its "
                "gradient was not finite. Look for a division by 0 or a logarithm of 0."
            )
        taught = settings.init_from or settings.imitate  # Such a policy may be held still at first.
        still = norm and not taught and head.equal(trainer.model.policy_head.weight)
        if "algo" in settings.own_parts and still:
            log.warning(
                "In a trial update, algo %s did not train the policy's head, from which the "
                "actors play. Add a loss on the policy's outputs.",
                settings.algo,
            )


def _cpu_is_faster(settings: Settings, spaces: Spaces, gpu: torch.device) -> bool:
    """A small network's update is many tiny kernels, on which a GPU may lose to one core."""
    with torch.random.fork_rng(devices=[]):
        if threads_help(Model(settings, spaces)):
            return False
    if settings.deterministic:  # It has no graph, and a timing must not decide its weights.
        return True
    with contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        on_cpu, on_gpu = (_update_seconds(settings, spaces, x) for x in (torch.device("cpu"), gpu))
    return on_cpu < on_gpu


def _update_seconds(settings: Settings, spaces: Spaces, device: torch.device) -> float:
    """The shortest of a few updates, made as a run would make them."""
    trainer, batch = next(_trials(settings, spaces, device, graph=True))
    times = []
    for version in range(2 + (WARM_UP_UPDATES if trainer.graph else 0)):
        start = time.perf_counter()
        trainer.update(batch, version).tolist()
        times.append(time.perf_counter() - start)
    return min(times)


def starting_models(settings: Settings, spaces: Spaces, source: Checkpoint | None) -> list[Model]:
    """One for each policy."""
    if source and source.spaces.agents != spaces.agents:
        difference = source.spaces.difference(spaces)
        raise ConfigError(f"{settings.env_name} does not fit the saved policy: {difference}.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        models = [Model(settings, own) for own in spaces.policies]
        for policy, model in enumerate(models):
            saved = source and _with_values_for(settings.tasks, source.policy(policy))
            if saved and saved.settings.choose_from:
                saved = resized(saved, model.spaces)
            if saved and _reads_alike(saved, model) and _acts_alike(saved, model):
                load_weights(model, saved)
                continue
            model.initialise(uneven=settings.uneven_start)
            motion.initialise(settings, model)
            if saved:
                names = [agent.name for agent in spaces.agents if agent.policy == policy]
                whose = f" of {names[0]}" if spaces.other_policies else ""
                changes = " ".join(_warm_start(model, saved, settings))
                log.warning("The saved policy%s was fitted to this run. %s", whose, changes)
    return models


def _reads_alike(saved: Checkpoint, model: Model) -> bool:
    """Whether one network fits both."""
    a, b = (
        (x.observation, x.action, x.critic_leaves, x.team_state, x.identity)
        for x in (saved.spaces.holding(1), model.spaces.holding(1))
    )
    recalls_alike = not model.memory or saved.settings.memory_reads == model.settings.memory_reads
    return a == b and recalls_alike


def _acts_alike(saved: Checkpoint, model: Model) -> bool:
    """SAC squashes the numbers that PPO draws from a Gaussian."""
    return not (isinstance(model.distribution, Squashed) and "distribution.log_std" in saved.model)


def _warm_start(model: Model, saved: Checkpoint, settings: Settings) -> list[str]:
    """The old network is built from this run's settings, so it runs no code that they lack."""
    separate = any(name.startswith("value_encoder.") for name in saved.model)
    critic = "separate" if separate else "shared"
    distribution = settings.distribution if _acts_alike(saved, model) else "gaussian"
    own = {name: getattr(saved.settings, name) for name in ("choose_from", "memory_reads")}
    then = dataclasses.replace(settings, critic=critic, distribution=distribution, **own)
    try:
        load_weights(old := Model(then, saved.spaces), saved)
        return take_what_fits(old, model, settings)
    except Unfit as difference:
        raise ConfigError(
            f"{settings.env_name} does not fit the saved policy: {difference}. Leave init_from out."
        ) from None


def _with_values_for(tasks: tuple[str, ...], source: Checkpoint) -> Checkpoint:
    """A known task keeps its value output, and a new one starts from the first task's."""
    known = source.settings.tasks
    parts = [source.task(known.index(name) if name in known else 0).model for name in tasks]
    model = dict(parts[0])
    for name in model if len(tasks) > 1 else ():
        if name.startswith("value_head."):
            model[name] = (torch.cat if ".linear." in name else torch.stack)(
                [x[name] for x in parts]
            )
    return dataclasses.replace(source, model=model)
