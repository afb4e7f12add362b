"""Refilling the statistics of a wrapper, with which earlier releases let a run train."""

from collections.abc import Callable

import numpy as np
import torch

from ...actors.agents.players import Mover
from ...actors.agents.seats import SeatGroup
from ...actors.envs.group import EnvGroup
from ...actors.networks import Networks
from ...actors.probing.statistics import TAPED_CALLS, Tapes, known_keeper
from ...protocol.wire.unroll import RESET

_WARMING_STEPS = 1000  # in each environment, since each has its own statistics


def warmed_up(
    open_group: Callable[[], EnvGroup | SeatGroup], networks: Networks
) -> EnvGroup | SeatGroup:
    """Open a group. If a wrapper in it keeps statistics, the policy first plays to fill them."""
    group = open_group()
    try:
        keeps = bool(known_keeper(group.members[:1]))
        if not keeps:
            if group.spaces.wrappers_checked or not (tapes := Tapes(group.members[:1])):
                return group
            _play(group, networks, TAPED_CALLS)
            keeps = bool(tapes.keeper())
        if keeps:
            group.restart()
            _play(group, networks, _WARMING_STEPS)
            group.restart()
            return group
    except BaseException:
        group.close()
        raise
    group.close()  # The look at its wrappers must not change the episodes that are scored.
    return open_group()


def _play(group: EnvGroup | SeatGroup, networks: Networks, steps: int) -> None:
    rng = np.random.default_rng(0)
    if isinstance(group, SeatGroup):
        mover = Mover(group.spaces, rng)
        for _ in range(steps):
            group.step(mover.move(group.waiting, lambda _: networks)[0])
        return
    inference, sampler = networks.inference(0, group.observations), networks.samplers[0]
    state = torch.zeros(group.size, networks.models[0].state_size)
    for _ in range(steps):
        outputs, state = inference(group.observations, state)
        group.step(*sampler.choose(outputs, group.masks, sampler.noise(rng, group.size)))
        state.numpy()[group.flags & RESET > 0] = 0
