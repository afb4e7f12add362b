"""The update through `torch.compile`."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
from parts import Rig
from pronk.learner import PPO
from torch.testing import assert_close


def sides(**settings):
    rig = Rig("CartPole-v1", hidden=(8,), epochs=1, minibatch_steps=32, **settings).with_opinions()
    plain = rig.apart("cpu", autograd=False)
    rig.settings = dataclasses.replace(rig.settings, compile="first")
    return rig, plain, rig.apart("cpu", autograd=False)


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs a C++ compiler")
def test_it_gives_the_plain_updates_weights_and_skips_a_broken_batch():
    rig, (plain, expected), (compiled, found) = sides()
    for version in range(2):
        plain(data := rig.unroll(), version), compiled(data, version)
    assert found.algorithm.compiling.on
    assert_close(found.model.state_dict(), expected.model.state_dict(), rtol=1e-3, atol=1e-4)
    before = [x.clone() for x in found.model.policy_head.parameters()]
    rows = data.rows._replace(log_probs=np.full_like(data.rows.log_probs, np.nan))
    compiled(dataclasses.replace(data, rows=rows), 2)
    assert all(map(torch.equal, found.model.policy_head.parameters(), before))


def test_a_run_goes_on_uncompiled_if_compiling_fails(monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no compiler was found")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    rig, _, (update, trainer) = sides()
    assert update(rig.unroll(), 0)[trainer.statistics.index("grad_norm")] > 0
    assert not trainer.algorithm.compiling.on and "no compiler was found" in caplog.text


class Own(PPO):
    pass


def test_a_part_of_the_users_must_say_that_it_may_be_compiled(caplog):
    rig = Rig("CartPole-v1", compile="first", algo=f"{__name__}:Own")
    assert not rig.trainer().algorithm.compiling.on and "compilable = True" in caplog.text


@pytest.mark.parametrize(("settings", "compiles"), [({}, False), ({"activation": "elu"}, True)])
def test_a_long_run_pauses_to_compile_unless_its_gradients_are_written_out(settings, compiles):
    compiling = Rig("CartPole-v1", **settings).trainer().algorithm.compiling
    for update in range(4):
        compiling.note(10.0, update / 1000)
    assert compiling.on == compiles
