"""What agents are told beyond their observations: the team's state, and who they are."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from parts import in_one_process, saved
from pronk.actors.groups import open_group
from pronk.config.resolved import EnvSettings
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch import evaluate, export_onnx
from pronk.learner.start import starting_models
from pronk.policy import load_policy
from pronk.protocol.wire.unroll import TRUNCATED

CHORES = "knowing_envs:Chores"
SIZES = dict(batch_steps=256, unroll_steps=8, envs=16, hidden=(32,))


def group_of(frame_stack=1, **asked):
    return open_group(EnvSettings.of(Config(env=CHORES, **asked), frame_stack), 2, 0)


def step(group):
    group.step(dict.fromkeys(group.waiting, 0))


@pytest.mark.parametrize(("state", "final"), [("always", 110), ("in play", 109)])
def test_the_state_and_the_identity_follow_each_observation(state, final):
    group = group_of(env_kwargs=dict(state=state))
    for t in range(10):
        assert [np.hstack(x.observation).tolist() for x in group.waiting] == [
            [t, 100 + t, agent] for agent in (0, 1)
        ]
        step(group)
    finals = [np.hstack(x.observation).tolist() for x in group.outcomes if x.flags & TRUNCATED]
    assert finals == [[10, final, 0], [10, final, 1]] and not group.notices


@pytest.mark.parametrize("asked", [dict(env_kwargs=dict(state="never")), dict(critic="shared")])
def test_a_critic_does_without_a_state_that_it_cannot_have(asked):
    assert group_of(**asked).spaces.team_state is None


def test_only_agents_that_see_the_same_start_apart():
    for env, apart in (CHORES, True), ("games:Nim", False):
        settings = resolve(Config(env=env), "discrete")
        spaces = open_group(settings.environment, 2, 0).spaces
        first = starting_models(settings, spaces, None)[0].encoder.mlp[0]
        assert spaces.identity and first.weight[:, -2:].any() == apart


def test_each_agent_has_a_stack_of_its_own_frames():
    group, stacks = group_of(frame_stack=3), []
    for _ in range(12):
        stacks.append(group.waiting[1].observation[0][:, 0].tolist())
        step(group)
    assert stacks[:4] == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]] and stacks[10:] == stacks[:2]


@pytest.mark.parametrize("policies", ["auto", "by-agent"])
def test_agents_that_see_the_same_learn_to_differ(policies, caplog):
    learner = in_one_process(
        CHORES, steps=8000, policies=policies, learning_rate=3e-3, gamma=0.5, **SIZES
    )
    assert len(learner.trainers) == (2 if policies == "by-agent" else 1)
    run = saved(learner)
    assert evaluate(run, episodes=2, greedy=True)["mean_return"] == 10
    first, second = (load_policy(run, agent=f"worker_{i}").act([3], greedy=True) for i in (0, 1))
    assert first != second and "average" not in caplog.text
    if policies == "by-agent":
        return
    for agent in None, "worker":
        policy = load_policy(run, agent=agent)
        assert policy.act([3]) in (0, 1) and np.isfinite(policy.value([3]))
    assert "will now play as their average" in caplog.text
    assert policy.value([3], state=[100]) != policy.value([3], state=[109])
    export_onnx(run, Path("second.onnx"), agent="worker_1")
    session = onnxruntime.InferenceSession("second.onnx")
    action, _value = session.run(None, {"observation": np.array([[3]], "f4")})
    assert action == second


def test_runs_that_are_told_different_things_play_each_other():
    told = saved(in_one_process(CHORES, steps=256, **SIZES), "told")
    untold = in_one_process(CHORES, steps=256, policies="by-agent", critic="shared", **SIZES)
    for ours, theirs in (told, saved(untold, "untold")), ("untold", told):
        assert 0 <= evaluate(ours, opponent=theirs, episodes=2)["mean_return"] <= 10
