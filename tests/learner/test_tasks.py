"""Several tasks in one network."""

import dataclasses

import numpy as np
import pytest
import torch
import user_envs
from parts import Rig, in_one_process, saved
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.launch import Config, ConfigError, evaluate
from pronk.launch.playing.episodes import Plan
from pronk.launch.playing.evaluate import score_policy
from pronk.learner.start import starting_models
from pronk.policy import load_policy
from pronk.policy.checkpoint import load_checkpoint
from pronk.policy.normalisers import ValueHead
from torch.testing import assert_close

TASKS = ["user_envs:SmallRewards", "user_envs:LargeRewards"]


def test_rewards_that_differ_a_millionfold_are_both_learned_and_all_uses_work():
    learner = in_one_process(TASKS, steps=16_384, gamma=0.0)
    figures = learner.progress.figures()
    small, large = figures["tasks"].values()
    assert small["steps"] == large["steps"] == 8192
    assert small["mean_return"] > 9e-3 and large["mean_return"] > 9e3
    assert figures["mean_return"] == pytest.approx(
        (small["mean_return"] + large["mean_return"]) / 2
    )

    run, seen = saved(learner), np.eye(6)
    assert load_policy(run).value(seen[0]) == pytest.approx(1e-3, rel=0.2)
    assert load_policy(run, task=TASKS[1]).value(seen[3]) == pytest.approx(1e3, rel=0.2)
    both = evaluate(run, greedy=True, episodes=3)
    assert [x["mean_return"] for x in both["tasks"].values()] == pytest.approx([1e-2, 1e4])
    assert evaluate(run, greedy=True, env=TASKS[1])["mean_return"] == 1e4
    with pytest.raises(ConfigError, match="no task 'other'"):
        load_policy(run, task="other")

    reordered = dataclasses.replace(
        learner.settings, env=(TASKS[1], "new", TASKS[0]), envs_per_actor=3
    )
    (model,) = starting_models(reordered, learner.trainer.model.spaces, load_checkpoint(run))
    assert model.value_head.std.tolist() == learner.trainer.model.value_head.std[[1, 0, 0]].tolist()


@pytest.mark.parametrize("asked", [{}, dict(lstm=True, replay=1), dict(algo="a2c")])
def test_one_tasks_scale_changes_nothing_for_the_policy(asked, monkeypatch):
    monkeypatch.setattr(user_envs.SmallRewards, "time_limited", True)
    weights = []
    for scale in 1.0, 2.0**20:
        monkeypatch.setattr(user_envs.LargeRewards, "scale", scale)
        learner = in_one_process(
            TASKS, steps=1024, batch_steps=256, unroll_steps=16, epochs=1, **asked
        )
        weights.append(learner.trainer.model.policy_head.weight)
    assert_close(*weights, atol=1e-5, rtol=1e-3)


def test_a_task_with_no_row_in_a_batch_keeps_its_values():
    head, features = ValueHead(5, tasks=2), torch.randn(4, 5)
    head.update(*torch.tensor([[1.0, 50.0], [1.0, 9.0], [0.0, 0.0]]))
    before = head.in_reward_units(features, torch.tensor(1))
    head.update(*torch.tensor([[7.0, 0.0], [3.0, 0.0], [2.0, 5.0]]), torch.tensor([True, False]))
    assert head.mean.tolist() == [4, 50] and head.in_reward_units(features, torch.tensor(1)).equal(
        before
    )


def test_unequal_spaces_are_refused_by_name():
    settings = resolve(Config(env=["CartPole-v1", "Acrobot-v1"]), "discrete")
    with pytest.raises(ConfigError, match="Acrobot-v1 cannot share a network with CartPole-v1"):
        open_group(settings.environment, 2, 0)


def test_ale_games_share_the_full_action_set_also_when_played_alone():
    rig = Rig(["ALE/Pong-v5", "ALE/Breakout-v5"], 2, 4, preset="atari")
    assert rig.spaces.choice_counts == (18,) and rig.unroll().rows.tasks.tolist() == [[0], [1]]
    assert rig.trainer().update(rig.batch(), 0).isfinite().all()
    assert score_policy(rig.checkpoint().task(1), Plan(1, 3))["capped_episodes"] == 1
