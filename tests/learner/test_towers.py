"""The towers' gradients, which are written out, against autograd's."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import Rig
from pronk.learner.device import towers
from torch.testing import assert_close

CASES = {
    "choice": ("CartPole-v1", {}),
    "masks": ("awkward_envs:MaskInInfo", dict(entropy_weight=0.3)),
    "numbers": ("awkward_envs:MatrixAction", dict(entropy_weight=0.3, hidden=(8, 24, 16))),
    "leaves": ("awkward_envs:TupleObservation", dict(replay=2, hidden=(32,))),
    "secret": ("knowing_envs:Lottery", dict(critic_only="secret")),
    "norm": ("CartPole-v1", dict(critic_norm=True, activation="tanh", hidden=(8, 24))),
    "muon": ("Pendulum-v1", dict(optimiser="muon", hidden=(16, 16))),
    "filler": (lambda: gym.make_vec("CartPole-v1", 4), dict(entropy_weight=0.1)),
}
SIZES = dict(minibatch_steps=32, epochs=3, clip=0.02, learning_rate=2e-3)


def both(name, **more):
    env, settings = CASES[name]
    rig = Rig(env, **SIZES | settings | more).with_opinions()
    assert towers.suits(rig.settings, rig.model)
    return rig, rig.apart("cpu"), rig.apart("cpu", autograd=False)


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_same_statistics_weights_and_moments(name):
    rig, (plain, expected), (fast, found) = both(name)
    for version in range(3):
        data = rig.unroll()
        statistics = (
            dict(zip(x.statistics, numbers, strict=True))
            for numbers, x in [(fast(data, version), found), (plain(data, version), expected)]
        )
        assert_close(*statistics, rtol=2e-3, atol=2e-4)
    assert found.algorithm.towers and not expected.algorithm.towers
    assert_close(found.model.state_dict(), expected.model.state_dict(), rtol=1e-3, atol=2e-4)
    assert_close(found.state, expected.state, rtol=1e-2, atol=2e-4)


def test_each_goes_on_from_the_others_checkpoint():
    rig, *sides = both("choice")
    for version in range(2):
        (first, source), (second, target) = sides
        first(rig.unroll(), version)
        target.model.load_state_dict(source.model.state_dict())
        target.load(source.state)
        data = rig.unroll()
        first(data, version), second(data, version)
        assert_close(target.model.state_dict(), source.model.state_dict(), rtol=1e-3, atol=1e-4)
        sides.reverse()


def test_a_second_thread_for_the_values_changes_nothing(monkeypatch):
    rig, _, (alone, expected) = both("choice")
    assert not expected.algorithm.towers._helper
    monkeypatch.setattr(towers, "_WORTH_A_THREAD", 0)
    (helped, found), data = rig.apart("cpu", autograd=False), rig.unroll()
    assert found.algorithm.towers._helper
    assert_close(helped(data, 0), alone(data, 0), rtol=0, atol=0)
    assert_close(found.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)


def test_adam_starts_afresh_on_muons_checkpoint():
    rig, _, (update, muon) = both("muon")
    update(rig.unroll(), 0)
    rig.settings = dataclasses.replace(rig.settings, optimiser="adam")
    (adam := rig.trainer()).load(muon.state)
    assert not any(x.any() for name, x in adam.algorithm.optimiser.state.items() if "/" in name)


@pytest.mark.parametrize("name", ["choice", "muon"])
def test_a_gradient_that_is_not_finite_moves_nothing(name):
    rig, _, (update, trainer) = both(name)
    before, data = [x.clone() for x in trainer.model.parameters()], rig.unroll()
    rows = data.rows._replace(log_probs=np.full_like(data.rows.log_probs, np.nan))
    update(dataclasses.replace(data, rows=rows), 0)
    assert all(map(torch.equal, trainer.model.parameters(), before))
