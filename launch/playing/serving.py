"""`pronk serve`: playing a trained policy to the simulators that dial in."""

import contextlib
import logging
import threading
from typing import NoReturn

import numpy as np
import torch

from ...actors.crowd import Crowd
from ...actors.dialling.link import Link
from ...actors.envs.group import EnvGroup
from ...actors.envs.make import check_stored
from ...config.setting import SOCKET
from ...policy.checkpoint import Checkpoint
from ...policy.restoring import open_policy
from ...protocol.wire.unroll import RESET
from ...system.errors import ConfigError
from ...system.trust import Trust
from .episodes import networks_of
from .evaluate import in_environment

_PATIENCE_SECONDS = 24 * 3600.0  # A game may be paused for a long time.
log = logging.getLogger("pronk")


def open_to_serve(run: str, address: str, *, best: bool, allow: frozenset[str]) -> Checkpoint:
    """The policy, for simulators at that address. One that stands in for a Python environment must
    show what that showed after its wrappers."""
    policy = open_policy(run, best=best, allow=allow)
    spaces, settings = policy.spaces, policy.settings
    if spaces.agents or spaces.stacked_frames or spaces.wrapped_ale_frames:
        raise ConfigError(
            f"{settings.env_name} is a PettingZoo or ALE environment, for which no simulator can "
            "stand in. Use load_policy, or pronk export."
        )
    wrappers = settings.wrappers if settings.dials_in else ()
    unread = dict(env_kwargs={}, log_info=(), limit=(), durations=None, goal_reward=None)
    policy = in_environment(policy, f"{SOCKET}{address}", wrappers=wrappers, **unread)
    check_stored(policy.settings.evaluation_environment, Trust.of(run, allow))
    return policy


def serve(policy: Checkpoint, *, greedy: bool, seed: int) -> NoReturn:
    """Until a signal ends it."""
    networks = networks_of(policy)
    model, sampler = networks.models[0], networks.samplers[0]

    def play(group: EnvGroup, _: Link, own_seed: int) -> None:
        rng, state = np.random.default_rng(own_seed), torch.zeros(group.size, model.state_size)
        inference = networks.inference(0, group.observations)
        while True:
            outputs, state = inference(group.observations, state)
            noise = 0.0 if greedy else sampler.noise(rng, group.size)
            group.step(*(chosen := sampler.choose(outputs, group.masks, noise)))
            model.feedback.note(state, *chosen, group.rewards)
            state.numpy()[group.flags & RESET > 0] = 0

    environment = policy.settings.evaluation_environment
    crowd = Crowd(environment, policy.spaces, 1, seed, play, _PATIENCE_SECONDS)
    with contextlib.closing(crowd):
        log.info("Serving the policy at %s. Ctrl-C ends that.", crowd.port.address)
        while True:
            crowd.waits(threading.Event(), 1.0)
            while crowd.notices:
                log.warning("%s", crowd.notices.pop(next(iter(crowd.notices))))
