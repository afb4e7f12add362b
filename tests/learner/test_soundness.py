"""Glitches in rewards, and updates that go wrong."""

import copy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from parts import Recorded, Rig, in_one_process
from pronk.learner.data.rewards import RewardScale
from pronk.learner.learner import Learner
from pronk.learner.outliers import OutlierWarnings
from pronk.learner.progress import Progress
from pronk.policy.saved import Policy
from pronk.policy.weights import WeightsLayout
from pronk.system.errors import RunError


def given_up(largest_rewards):
    """The batches after which the largest reward was no longer expected."""
    scale = RewardScale(torch.device("cpu"))
    sizes = (torch.tensor([[size, 0.0]]) for size in largest_rewards)
    return [batch for batch, x in enumerate(sizes) if scale.observe(x).item()]


def test_a_huge_reward_is_expected_for_as_long_as_its_gaps_suggest():
    assert given_up([1e12 if batch == 5 else 1 for batch in range(300)]) == [16]
    assert given_up([1e4 if batch % 30 == 0 else 1 for batch in range(300)]) == [11]
    assert given_up([1.0] + [0.0] * 300) == []


def test_the_scale_of_advantages_is_a_running_mean_of_their_variance():
    scale, seen = RewardScale(torch.device("cpu")), torch.tensor([True])
    found = [scale.spread(torch.tensor([x]), seen).item() for x in (9, 0, torch.inf, 0, 7.0)]
    assert found == pytest.approx([3, 4.5**0.5, 4.5**0.5, 3**0.5, 2])


@pytest.mark.parametrize(
    ("lottery", "best"), [({}, 1), (dict(sure=0.0, usual=1.0, prize=-1e4), 0)], ids=["win", "ruin"]
)
def test_a_rare_reward_counts_in_full(lottery, best):
    learner = in_one_process("hard_data:Lottery", steps=30_000, env_kwargs=lottery)
    actions = Policy(learner.trainer.model, 0).act_batch(np.linspace((-1, 1), (1, -1), 500))
    assert actions.mean() == pytest.approx(best, abs=0.3)


@pytest.mark.parametrize(("glitch", "at", "replay"), [(1e12, 5, 0), (-1e12, 200, 0), (1e12, 99, 1)])
def test_a_run_recovers_from_one_huge_reward_in_each_environment(glitch, at, replay):
    kwargs = dict(glitch=glitch, at=at)
    learner = in_one_process(
        "hard_data:Side", steps=60 * 512, batch_steps=512, env_kwargs=kwargs, replay=replay
    )
    assert learner.progress.mean_return > 9.5 and learner.trainer.model.value_head.std < 10


def test_outliers_are_named_once(caplog):
    rig = Rig("awkward_envs:ImageAndVector")
    trainer = rig.trainer()
    told = OutlierWarnings(trainer)
    for version in range(3):
        batch = rig.batch()
        if version:
            batch.rows.observations[1][2, 5, 1], batch.rows.rewards[0, 0] = 1e7, 1e9
        trainer.update(batch, version)
        told.warn()
    assert caplog.text.count("observation.vector[1]") == caplog.text.count("size 1e+09") == 1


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
