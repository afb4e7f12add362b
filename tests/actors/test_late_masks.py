"""What the first observation does not show: a mask, or the fractions in an integer space."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from parts import Rig, in_one_process, saved
from pronk.actors.groups import open_group
from pronk.actors.probing.play import RandomPlay
from pronk.actors.probing.probe import Probe, ProbeOrders
from pronk.actors.probing.trial import examine
from pronk.config.resolving import resolve
from pronk.launch import Config, ConfigError, evaluate
from vector_envs import MaskedLater


def probed(env, size):
    settings, sent = resolve(Config(env=env, log_info="illegal"), "discrete").environment, []
    examine(ProbeOrders(settings, 0, 20.0), sent.append)
    assert not sent[1].problems
    return open_group(settings, size, 0, expected=sent[0].spaces)


@pytest.mark.parametrize("name", ["MaskedLater", "masked_later", "NimMaskedLater"])
def test_a_mask_that_first_appears_after_a_step_is_used(name):
    play = RandomPlay(group := probed(f"vector_envs:{name}", 3))
    for _ in range(100):
        group.step(*play.choose())
    assert group.spaces.mask_apart and not group.info.take().get("illegal")


def test_a_missing_mask_leaves_every_action_open():
    group = probed("vector_envs:masked_later", 2)
    for _ in range(3):
        group.step(np.zeros((2, 1), int), np.zeros((2, 0)))
    assert group.masks.tolist() == [[True, True, True], [True, True, False]]


def test_the_facts_that_a_run_holds_follow_the_trial():
    settings = resolve(Config(env="vector_envs:MaskedLater"), "discrete").environment
    with Probe(ProbeOrders(settings, 0, 1.0)) as probe:
        facts = probe.facts(60)
        assert probe.trial(60) and facts.spaces.masked


def test_a_mask_that_the_probe_did_not_see_stops_training_but_not_evaluation():
    with pytest.raises(ConfigError, match="Return the mask from reset too"):
        Rig("vector_envs:MaskedLater").unroll()
    run = saved(in_one_process("vector_envs:MaskedLater", env_kwargs="after=9", steps=1))
    assert evaluate(run, episodes=2, env_kwargs={"after": 1})["episodes"] == 2


class Fractions(MaskedLater):
    observation_space = Box(0, 9, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        return np.array([0]), {}

    def step(self, action):
        return np.array([0.25]), 0.0, False, False, {}


def test_an_integer_space_that_later_holds_fractions_is_not_rounded():
    group = probed("test_late_masks:Fractions", 1)
    group.step(np.zeros((1, 1), int), np.zeros((1, 0)))
    assert group.observations[0].tolist() == [[0.25]]
    with pytest.raises(ConfigError, match="Declare it as float64"):
        Rig(Fractions).unroll()
