"""Goals, limits and durations, against their definitions and on tasks with known answers."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from objective_envs import matches
from parts import Rig, in_one_process, saved
from pronk.actors.collector import Collector
from pronk.config.settings import Config
from pronk.launch import ConfigError, evaluate, train
from pronk.launch.cli.main import run
from pronk.launch.cli.results import comparison_text
from pronk.launch.monitoring.learning import judge_learning
from pronk.learner.budget import Budget
from pronk.learner.data.hindsight import HindsightReplay
from pronk.learner.data.transitions import LongReplay
from pronk.learner.scores.contest import Contest
from pronk.learner.scores.costs import aim_under
from pronk.learner.scores.curve import Curve
from pronk.learner.scores.evaluation import Evaluation
from pronk.protocol.wire.unroll import FILLER, TERMINATED, TRUNCATED
from updates import OneDevice, capture_by_recording, state_of

LAMPS, PUMP, SHIFT = (f"objective_envs:{x}" for x in ("Lamps", "Pump", "Shift"))
SAC = dict(algo="sac", hidden=(16,), samples_per_step=8)


def exploring_rig(env, **settings):
    rig = Rig(env, **settings)
    rig.collector = Collector(rig.group, rig.model, rig.layout, 0, exploring=rig.settings)
    return rig


@pytest.mark.parametrize("ends", [True, False])
def test_a_relabelled_transition_is_the_one_that_its_new_goal_would_have_given(ends):
    kwargs = dict(size=3, ends=ends)
    rig = exploring_rig(LAMPS, rows=8, unroll_steps=8, hindsight=0.8, env_kwargs=kwargs, **SAC)
    replay, batch = HindsightReplay(rig.settings, rig.spaces, rig.device), rig.batch()
    replay.add(batch.rows, batch.finals)
    (achieved, desired), flags, gamma = rig.spaces.goal_leaves, batch.rows.flags, rig.settings.gamma
    after = batch.rows.observations[achieved][:, 1:].clone()
    after[flags & TRUNCATED > 0] = batch.finals[achieved]
    for row, first, share in itertools.product(range(8), range(8), (0.0, 0.5, 0.99)):
        asked = (torch.tensor([x]) for x in (row, first, 8, True, share))
        found, future = replay.relabelled(*asked), []
        for step in range(first, 8):
            future += [] if flags[row, step] & TERMINATED else [step]
            if flags[row, step]:
                break
        if not future:
            assert found.returns == 1 and found.discounts == 0
            continue
        goal = after[row, future[int(share * len(future))]]
        total, discount = 0.0, 1.0
        for step in future[: int(share * len(future)) + 1]:
            reward = matches(after[row, step].numpy(), goal.numpy(), {})
            total, discount = total + discount * reward, discount * gamma * (not (reward and ends))
            if not discount:
                break
        assert (found.returns.item(), found.discounts.item()) == pytest.approx((total, discount))
        assert found.observations[desired][0].equal(goal)
        assert found.next_observations[desired][0].equal(goal)
        assert found.next_observations[achieved][0].equal(after[row, step])


def test_hindsight_is_on_by_default_and_learns_from_almost_no_real_reward():
    learner = in_one_process(LAMPS, algo="sac", steps=3072, samples_per_step=64)
    assert learner.settings.hindsight == 0.8
    assert evaluate(saved(learner), greedy=True, episodes=100)["mean_return"] > 0.8


def test_a_reward_for_goals_that_disagrees_is_refused_and_ppo_is_told_of_sac(capsys, monkeypatch):
    with pytest.raises(ConfigError, match=r"is_near must agree .* gave 1 for a step that paid 0"):
        train(LAMPS, algo="sac", goal_reward="objective_envs:is_near")
    monkeypatch.setattr("pronk.launch.cli.check._SECONDS", 0.2)
    assert run(["check", LAMPS]) == 0 and "With --algo sac, it would" in capsys.readouterr().out


@pytest.mark.parametrize("env", [SHIFT, "objective_envs:shifts"])
def test_advantages_discount_by_time(env):
    settings = dict(durations="duration", gamma=0.9, gae_lambda=0.5, two_traces=False)
    rig = Rig(env, unroll_steps=30, **settings).with_opinions()
    algorithm = rig.trainer().algorithm
    unrolls = algorithm.prepare(rig.batch(), Budget(), torch.default_generator)
    prediction = algorithm.predict(unrolls)
    discounts = 0.9 ** (1 + 3 * unrolls.actions * unrolls.live)
    wanted = unrolls.rewards + discounts * prediction.next_values - prediction.values
    rho = (prediction.log_probs - unrolls.log_probs).exp().clamp(max=1)
    for t in reversed(range(29)):
        wanted[:, t] += (
            discounts[:, t] * 0.5 * rho[:, t + 1] * wanted[:, t + 1] * ~unrolls.ends[:, t]
        )
    found = algorithm.estimate(unrolls, prediction, again=True).advantages
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_a_long_replay_discounts_by_time():
    rig = Rig(SHIFT, durations="duration", gamma=0.9, **SAC)
    replay, batch = LongReplay(rig.settings, rig.spaces, rig.device), rig.batch()
    replay.add(batch.rows, batch.finals)
    found = replay.at(torch.arange(4), torch.zeros(4).long(), torch.full((4,), 2))
    first, second = batch.rows.discrete[:, :2, 0].T
    torch.testing.assert_close(found.returns, 1 + first + 0.9 ** (1 + 3 * first) * (1 + second))
    torch.testing.assert_close(found.discounts, 0.9 ** (2 + 3 * first + 3 * second))


def test_with_durations_the_short_jobs_win_and_check_suggests_them(capsys, monkeypatch):
    assert in_one_process(SHIFT, steps=20_000, durations="duration").progress.mean_return > 37
    monkeypatch.setattr("pronk.launch.cli.check._SECONDS", 0.2)
    assert run(["check", SHIFT]) == 0 and "add --durations duration" in capsys.readouterr().out


def test_a_limit_is_kept_in_any_unit_and_a_slack_one_costs_nothing():
    asked = dict(steps=80_000, env_kwargs=dict(unit=1000), hidden=(32,), batch_steps=1024)
    learner = in_one_process(PUMP, limit={"wear": 5000, "rent": 100}, **asked)
    result = evaluate(saved(learner), episodes=500)
    assert result["mean_return"] > 10.6 and 4400 < result["costs"]["wear"] < 5100
    assert result["costs"]["rent"] == 20 and learner.trainer.algorithm.limits.prices[1] == 0
    assert result["limits"]["rent"] == dict(limit=100, confidence_interval=[20, 20], share_over=0)
    compared = evaluate(["objective_envs:half_flow", "objective_envs:full_flow", "run"])
    assert compared["differences"][0]["mean"] > 0 > compared["differences"][0]["by_limits"]
    assert "full_flow is worse than" in (text := comparison_text(compared, 100))
    assert "over its limit of 5000; 100% of episodes are over" in text


def test_one_costly_batch_leaves_a_price_near_the_size_of_the_rewards():
    rig = Rig(PUMP, limit="wear=5")
    algorithm, budget = rig.trainer().algorithm, Budget(episode_steps=1000, cost_aims=[5])
    unrolls = algorithm.prepare(rig.batch(), budget, torch.default_generator)
    for cost in 1e-4, 1.0:
        unrolls.costs.fill_(cost)
        algorithm.limits.follow(unrolls, torch.ones_like(unrolls.rewards), 4, budget)
    assert 1 < algorithm.limits.prices[0] < 10


@pytest.mark.parametrize(("episodes", "margin"), [(400, 1), (100, 1), (4, 5), (0.1, 20)])
def test_the_aim_is_under_the_limit_by_the_error_of_a_batch_s_cost(episodes, margin):
    assert aim_under(100, [90, 110] * 50, episodes) == pytest.approx(100 - margin, abs=0.03)


def test_a_limit_out_of_reach_is_named_and_never_lets_a_run_stop():
    asked = dict(limit="rent=10", stop_at_return=-1, hidden=(8,), batch_steps=256, epochs=1)
    learner = in_one_process(PUMP, steps=12_000, **asked)
    verdict = judge_learning(learner.progress, learner.settings, learner.trainer.model.spaces)
    assert verdict.cause == "limit_out_of_reach" and "rent of an episode is 20" in verdict.text
    assert learner.progress.goal_reached(learner.settings) == "steps"


def test_a_policy_that_keeps_the_limits_beats_any_that_does_not():
    curve, rng = Curve(), np.random.default_rng(0)
    contest = Contest([curve], lambda at: 0.0 if at is not None and at < 3000 else 0.5)
    for steps in range(100, 10_000, 100):
        curve.add(np.full(50, steps - 50), rng.normal(steps, 1, 50), steps)
        contest.follow(steps, lambda steps=steps: steps)
    assert 2500 <= contest.result()[0] < 3000
    modest, greedy = Evaluation(0, [[1, 2]]), Evaluation(0, [[8, 9]], excess=0.1)
    assert modest.lead_over(greedy, [1]).beyond_noise and greedy.lead_over(modest, [1]).size < 0


def test_a_run_with_limits_resumes_and_reports_them_and_a_missing_key_is_refused(capsys):
    with pytest.raises(ConfigError, match="limit names 'waer', but info has held no number"):
        train(PUMP, limit="waer=5")
    words = f"train {PUMP} --limit wear=1 --log-info log.* --steps 4096 --run-dir run --actors 1"
    assert run(words.split()) == run(["resume", "run", "--steps", "8192"]) == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["costs"]["wear"] > 1 and "over its limit of 1;" in capsys.readouterr().out
    assert '"episode/log.flow"' in Path("run/metrics.jsonl").read_text()
    assert "cost/wear" in Path("run/episodes.csv").read_text().splitlines()[0]
    assert run(["report", "run"]) == 0
    assert "over its limit of 1;" in Path("run/report.html").read_text()


@pytest.mark.parametrize("limit", ["wear", "wear=", "=5", "wear=5=6", "a=1,a=2", "a=nan", {1: 2}])
def test_a_malformed_limit_is_refused(limit):
    with pytest.raises(ConfigError, match="limit"):
        Config(limit=limit)


def test_a_filler_step_has_no_duration_of_its_own():
    rows = Rig("objective_envs:shifts", unroll_steps=60, durations="duration").unroll().rows
    live = rows.flags & FILLER == 0
    assert (rows.measures[live] == 1 + 3 * rows.discrete[live]).all() and not live.all()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (PUMP, dict(limit="wear=1")),
        (PUMP, dict(limit="wear=1", algo="a2c")),
        (SHIFT, dict(durations="duration")),
        (LAMPS, dict(hindsight=0.8, minibatch_steps=64, **SAC)),
    ],
)
def test_each_works_on_the_stand_ins_for_a_gpu(env, settings):
    rig = exploring_rig(env, **settings)
    (plain, first), (graphed, second) = (rig.apart("cpu", capture_by_recording) for _ in range(2))
    first.graph, on_meta = None, rig.apart("meta")[0]
    for version in range(4):
        for limits in filter(None, (x.algorithm.limits for x in (first, second))):
            limits.prices.fill_(version)
        assert plain(data := rig.unroll(), version).equal(graphed(data, version))
    assert all(map(torch.equal, state_of(first), state_of(second))) and second.graph.in_use
    with OneDevice():
        assert on_meta(data, 0).is_meta


def test_a_resumed_run_does_not_refuse_a_cost_that_has_become_rare(monkeypatch):
    train("objective_envs:Worn", limit="wear=5", steps=4096, actors=1, run_dir="run")
    monkeypatch.setenv("MENDED", "1")
    assert run(["resume", "run", "--steps", "8192"]) == 0
    assert json.loads(Path("run/summary.json").read_text())["costs"]["wear"] == 0
