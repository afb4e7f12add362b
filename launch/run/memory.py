"""An estimate of a run's memory, so that one that cannot fit is refused before it starts."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from ...config.resolved import Settings
from ...learner.algorithms.named import needs_of
from ...learner.data.replay import KEPT_BATCHES
from ...learner.data.transitions import replay_bytes
from ...learner.device.choice import DeviceChoice
from ...learner.start import learner_device
from ...policy.layouts import unroll_layouts
from ...policy.size import model_size
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError
from ...system.machine import free_memory
from ..display.numbers import size

_MOST_OF_FREE = 0.8  # The rest is for torch itself and the simulators.


class Need(NamedTuple):
    size: int
    on_device: bool
    remedy: str


def memory_needs(settings: Settings, spaces: Spaces) -> list[Need]:
    """In bytes, for the learner and its local actors. It errs on the low side."""
    model, fields = model_size(settings, spaces), unroll_layouts(settings, spaces)[0].fields
    row = sum(math.prod(x.row) * x.dtype.itemsize for x in fields if x.counted_by == "envs")
    batch, weights = row * settings.batch_unrolls, 4 * model.parameters
    steps = (1 + settings.replay) * settings.batch_steps
    arranged = steps * sum(x.size * x.stored_dtype.itemsize for x in spaces.leaves)
    remembers = settings.memory != "none"
    algorithm = needs_of(settings.algo)
    whole = algorithm.in_one_step or not (model.convolutional or remembers)
    with_gradients = steps if algorithm.in_one_step else settings.minibatch_steps
    passes = model.step_bytes * max(steps * whole, 2 * with_gradients) + model.feature_bytes * steps
    smaller = "or make the observation smaller"
    batches = f"Lower batch_steps ({settings.batch_steps:,})"
    layers = (
        f"Lower hidden ({','.join(map(str, settings.hidden[:8]))}){' or lstm_size' * remembers}"
    )
    minibatches = f"Lower minibatch_steps ({settings.minibatch_steps:,})"
    local_envs = settings.envs * (settings.actors != 0)
    needs = [
        # With gradients, the optimiser's moments, the best policy, and a checkpoint being written.
        Need(4 * weights, True, f"{layers}, {smaller}"),
        Need(6 * weights, False, f"{layers}, {smaller}"),
        Need(
            arranged + KEPT_BATCHES * batch * bool(settings.replay),
            True,
            f"{batches}{' or replay' * bool(settings.replay)}, {smaller}",
        ),
        Need(passes, True, f"{batches if whole else minibatches}, {smaller}"),
        Need(4 * batch, False, f"{batches}, {smaller}"),  # two being staged, and two waiting
        Need(
            8 * settings.epochs * steps, True, f"Lower epochs ({settings.epochs:,}) or batch_steps"
        ),
        Need(
            2 * local_envs * row,
            False,
            f"Lower envs ({settings.envs:,}) or unroll_steps, {smaller}",
        ),
    ]
    needs.append(
        Need(40 * algorithm.own_parameters(settings, spaces), True, f"{layers}, {smaller}")
    )
    if algorithm.long_replay:
        # A replay that does not fit on a GPU goes to the host, and checks its memory itself.
        kept = f"Lower replay_steps ({settings.replay_steps:,}), {smaller}"
        needs.append(Need(replay_bytes(settings, spaces), True, kept))
    return needs


def check_memory(needs: list[Need]) -> None:
    total, free = sum(need.size for need in needs), free_memory()
    if total > _MOST_OF_FREE * free:
        raise ConfigError(
            f"This run would need about {size(total)} of memory, and {size(free)} is free, "
            f"of which it may take {_MOST_OF_FREE:.0%}. "
            f"{max(needs).remedy}."
        )


@contextlib.contextmanager
def device_that_fits(settings: Settings, spaces: Spaces) -> Iterator[DeviceChoice]:
    with settings_and_device(lambda _: settings, spaces) as (_, choice):
        yield choice


@contextlib.contextmanager
def settings_and_device(
    sized: Callable[[bool], Settings], spaces: Spaces
) -> Iterator[tuple[Settings, DeviceChoice]]:
    """Choose the device, and return it with the settings that `sized(on_gpu)` gives for it.

    A GPU's own memory is judged by its trial update.
    """

    def needs(settings: Settings) -> list[Need]:
        return [need for policy in spaces.policies for need in memory_needs(settings, policy)]

    settings = sized(torch.cuda.is_available())
    wanted = needs(settings)  # This also refuses spaces that are too large to build a model for.
    if torch.cuda.is_available() and settings.device != "cpu":
        check_memory([need for need in wanted if not need.on_device])
    with learner_device(settings, spaces) as choice:
        if choice.device.type == "cpu":
            check_memory(needs(settings := sized(False)))
        yield settings, choice
