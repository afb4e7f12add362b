"""Glitches in rewards, and updates that go wrong."""

import copy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from parts import Recorded, Rig
from pronk.learner.data.rewards import RewardLimit
from pronk.learner.learner import Learner
from pronk.learner.outliers import OutlierWarnings
from pronk.learner.progress import Progress
from pronk.policy.weights import WeightsLayout
from pronk.protocol.errors import RunError


def limited(usual, rare, every, count=60):
    """The largest reward that gets through in each batch that has a rare one."""
    limit, passed = RewardLimit(torch.device("cpu")), []
    for batch in range(count):
        rewards = torch.full((4, 64), usual)
        rewards[1, 7] = rare if batch % every == 0 else usual
        passed += [float(limit(rewards).max())] * (batch % every == 0)
    return passed


@pytest.mark.parametrize("usual", [1.0, -1e-3, 0.0, 1e6])
def test_a_glitch_in_a_reward_is_cut_however_often_it_comes_in_a_long_run(usual):
    assert max(limited(usual, 1e30, every=100, count=2000)) == pytest.approx(
        100 * (abs(usual) or 1)
    )


@pytest.mark.parametrize(("usual", "rare"), [(-0.01, 1000.0), (0.0, 1e6), (0.0, 1e-6)])
def test_a_rare_real_reward_teaches_at_once_and_soon_counts_in_full(usual, rare):
    passed = limited(usual, rare, every=3)
    assert passed[0] > 50 * abs(usual) and passed[-1] == pytest.approx(rare)


def test_outliers_are_named_once_and_spare_the_values(caplog):
    rig = Rig("awkward_envs:ImageAndVector")
    trainer = rig.trainer()
    told = OutlierWarnings(trainer)
    for version in range(3):
        batch = rig.batch()
        if version:
            batch.rows.observations[1][2, 5, 1], batch.rows.rewards[0, 0] = 1e7, 1e9
        trainer.update(batch, version, 0.0)
        told.warn()
    assert caplog.text.count("observation.vector[1]") == caplog.text.count("size 1e+09") == 1
    assert rig.model.value_head.std < 50


@pytest.mark.parametrize(
    "settings", [dict(learning_rate=3e4), dict(learning_rate=1e30, optimiser="muon")]
)
def test_nothing_that_is_not_finite_is_published_or_saved(settings):
    rig = Rig("CartPole-v1", hidden="256,256,64", **settings)
    recorded, actor = Recorded(rig, 30), copy.deepcopy(rig.model)
    learner = Learner([rig.trainer()], Progress(), recorded, recorded, time.monotonic())
    with pytest.raises(RunError, match="Lower learning_rate"):
        for _ in range(30):
            learner.step()
    for block in recorded.published.values():
        WeightsLayout(actor, narrow=True).unpack(np.frombuffer(block, np.uint8))
        assert all(x.isfinite().all() for x in actor.state_dict().values())
    rig.model.value_head.mean.fill_(torch.nan)
    with pytest.raises(RunError, match="not finite"):
        rig.checkpoint().save(Path("policy"))
    assert not Path("policy").exists()
