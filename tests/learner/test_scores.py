"""Episodes count by when they began, and only evidence stops a run or picks a best policy."""

import dataclasses
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from parts import Rig, in_one_process
from pronk.actors import collector
from pronk.actors.agents import collector as agent_collector
from pronk.actors.groups import open_group
from pronk.actors.networks import Networks
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.learner.checkpoints import Checkpoints
from pronk.learner.progress import Progress
from pronk.learner.scores.contest import Contest
from pronk.learner.scores.curve import Curve
from pronk.learner.scores.evaluation import Evaluation
from pronk.learner.scores.ledger import MOST_HELD, Ledger
from pronk.learner.start import starting_models
from pronk.policy.checkpoint import load_checkpoint
from pronk.policy.layouts import unroll_layouts
from pronk.protocol.wire.messages import Call, Unroll
from pronk.protocol.wire.unroll import BEGAN, ENDED, INFO, LENGTH, RETURN
from pronk.system.timing import PhaseTimer


def report(ticket, rows=(), oldest=None, actor=0, called=-1):
    """Each row holds the return, length, task, beginning and whether the episode ended."""
    table = np.array(rows, float).reshape(-1, INFO)
    return Unroll(actor, ticket, 0, 0, 1, 0, len(table), oldest=oldest, called=called), table


def released(ledger, *reports):
    steps = 100 * (max(header.ticket for header, _ in reports) + 1)
    return ledger.add(reports, steps).episodes[:, RETURN].tolist()


def feed(progress, returns, called=-1):
    """Count a batch in which each task's episodes began and ended."""
    ticket = progress.version
    rows = [(x, 1, task, ticket + 0.5, 1) for task, own in enumerate(returns) for x in own]
    reports, steps = [report(ticket, rows, called=called)], [128] * len(returns)
    progress.add(
        [types.SimpleNamespace(lags=np.zeros(1), task_steps=steps, reports=lambda: reports)]
    )


def prepared(tasks=1, **asked):
    settings = resolve(Config(env=[f"task{i}" for i in range(tasks)], **asked), "discrete")
    progress = Progress()
    progress.prepare(settings, types.SimpleNamespace(agents=()))
    return progress, settings


def test_early_luck_is_no_score_and_stops_no_run():
    asked = dict(log_info="won", epochs=1, stop_at_return=0.9, envs=32, unroll_steps=32)
    progress = in_one_process("misleading:EarlyLuck", steps=1024, **asked).progress
    assert progress.episodes > 20 and progress.recent_return is None
    learner = in_one_process("misleading:EarlyLuck", steps=8192, **asked)
    figures = learner.progress.figures()
    assert figures["episode/won"] == figures["mean_return"] == pytest.approx(0.75, abs=0.13)
    assert learner.progress.goal_reached(learner.settings) == "steps"


def test_an_episode_waits_for_all_that_began_before_it_and_ties_fall_at_random():
    ledger = Ledger(0, 0, 0)
    short, long = [(1, 5, 0, 0, 1)] * 100, [(0, 50, 0, 0, 1)] * 100
    assert not released(ledger, report(0, short, 0), report(1, [(7, 1, 0, 1, 1)], 2, actor=1))
    *tied, last = released(ledger, report(2, long, 3))
    assert last == 7 and len(tied) == 200 and 0.3 < np.mean(tied[-50:]) < 0.7


def test_a_lost_group_is_forgotten_with_what_ended_while_its_oldest_episode_was_open():
    ledger = Ledger(1, 0, 0)
    released(ledger, report(0, [(9, 1, 0, 0.5, 1)], 0, actor=1))
    found = [released(ledger, report(t, [(1, 1, 0, t, 1)])) for t in range(1, 13)]
    assert found == [[]] * 11 + [[1] * 12]


def test_an_open_episode_counts_once_at_the_cap_and_only_after_another_has_ended():
    ledger = Ledger(0, 0, 0)
    assert not released(ledger, report(0, [(5, 90_000, 0, 0, 0)]))
    assert not released(ledger, report(1, [(1, 50_000, 0, 0.5, 1), (6, 99_000, 0, 0, 0)]))
    assert released(ledger, report(2, [(7, 100_000, 0, 0, 0)])) == [7, 1]
    assert not released(ledger, report(3, [(8, 101_000, 0, 0, 0)]))
    assert not released(ledger, report(4, [(9, 102_000, 0, 0, 1)])) and ledger.longest == 102_000


def test_what_is_held_is_bounded_and_thinning_favours_no_length():
    ledger = Ledger(0, 0, 0)
    for ticket in range(20):
        released(ledger, report(ticket, [(1, 1, 0, ticket, 1)] * 10_000, 0))
        assert len(ledger) <= MOST_HELD
    long = [(0, 99, 0, ticket, 1) for ticket in range(20)] * 2_500
    assert np.mean(released(ledger, report(20, long))) == pytest.approx(0.8, abs=0.02)


def test_actors_mark_beginnings_and_list_long_episodes(monkeypatch):
    rig = Rig("awkward_envs:Plain", rows=1)
    with torch.inference_mode():
        networks = Networks(rig.settings, [rig.model], None)
        tables = [rig.collector.collect(networks, PhaseTimer(""), t).episodes for t in (5, 9)]
    assert np.concatenate(tables)[:, BEGAN].tolist() == [5, 5 + 10 / 16, 9 + 4 / 16]
    assert rig.collector.oldest == 9 + 14 / 16

    monkeypatch.setattr(collector, "LONG_EPISODE_STEPS", 20)
    rig = Rig("awkward_envs:NeverEnds", rows=2)
    assert not len(rig.unroll().episodes) and rig.collector.oldest == 0
    assert rig.unroll().episodes[:, [LENGTH, ENDED]].tolist() == [[32, 0]] * 2
    assert rig.collector.oldest is None


def test_the_episodes_of_a_game_begin_with_it(monkeypatch):
    settings = resolve(Config(env="games:Turns", unroll_steps=7, batch_steps=56), "discrete")
    group = open_group(settings.environment, 4, 0)
    networks = Networks(settings, starting_models(settings, group.spaces, None), None)
    agents = agent_collector.AgentCollector(group, unroll_layouts(settings, group.spaces), 0)
    with torch.inference_mode():
        began = agents.collect(networks, PhaseTimer(""), 3).episodes[:, BEGAN]
        assert np.unique(began, return_counts=True)[1].tolist() == [2] * (len(began) // 2)
        assert began.min() == 3 and began.max() < agents.oldest < 4
        monkeypatch.setattr(agent_collector, "LONG_EPISODE_STEPS", 1)
        tables = [agents.collect(networks, PhaseTimer(""), t).episodes for t in range(4, 10)]
    assert 0 in np.concatenate(tables)[:, ENDED]


def test_each_task_has_its_own_last_info():
    rig = Rig(["misleading:EarlyLuck", "misleading:OtherLuck"], log_info="won")
    table = rig.unroll().episodes
    assert len(table) and (table[:, INFO] == table[:, RETURN]).all()


def test_a_run_stops_on_the_lower_bound_of_every_task():
    rng, (progress, settings) = np.random.default_rng(0), prepared(2, stop_at_return=10)
    for _ in range(50):
        feed(progress, [[1000.0] * 20, rng.normal(9.5, 3, 20)])
        assert not progress.goal_reached(settings)
    for _ in range(6):
        feed(progress, [[1000.0] * 20, [10.0] * 20])
    assert progress.goal_reached(settings) == "stop_at_return"


def test_thirty_long_episodes_are_enough_once_they_span_a_fifth_of_the_run():
    curve, rng = Curve(), np.random.default_rng(0)
    for began in range(0, 285_000, 1800):
        curve.add(np.array([began]), rng.normal(19 if began > 220_000 else 0, 1.5, 1), began + 1)
        assert began > 270_000 or not curve.has_reached(18)
    assert curve.has_reached(18)


def contest(shape, seed, scales=(1.0,)):
    """The batch of the best policy, or None for the latest, and its reported score."""
    rng, (progress, _) = np.random.default_rng(seed), prepared(len(scales))
    found = Contest(progress.curves)
    for batch in range(100):
        feed(progress, [s * rng.normal(shape(batch, i), 1, 20) for i, s in enumerate(scales)])
        found.follow(progress.steps, lambda batch=batch: batch)
    policy, standing = found.result()
    return policy, standing.score


def test_noise_seldom_displaces_the_latest_policy_and_earns_no_score():
    policies, scores = zip(*(contest(lambda *_: 0, seed) for seed in range(20)), strict=True)
    assert policies.count(None) >= 17 and abs(np.mean(scores)) < 0.12


def test_a_policy_from_before_a_collapse_is_best_whatever_the_tasks_units():
    policy, score = contest(lambda batch, _: 5 * (30 <= batch < 50), 0)
    assert 29 <= policy < 50 and score == pytest.approx(5, abs=0.8)

    def two_collapse(batch, task):
        return 5 * (batch < 50) if task else 0.5 * (batch >= 50)

    assert contest(two_collapse, 0, (1e6, 1.0, 1e-3))[0] < 50


def test_the_normalised_score_ignores_units():
    found = []
    for scale in 1, 1e6:
        progress, _ = prepared(2)
        for batch in range(20):
            feed(progress, [[batch - 1, batch + 1] * 10, [scale, -scale] * 10])
        figures = progress.figures()
        assert figures["tasks"]["task1"]["return_std"] == pytest.approx(scale, rel=0.01)
        found.append(figures["normalised_score"])
    assert found == pytest.approx([19 / 5.86 / 2] * 2, rel=0.05)


def test_a_changed_call_starts_best_and_the_stop_rule_afresh_while_the_means_roll_on():
    rig = Rig("awkward_envs:Plain", stop_at_return=45)
    progress = Progress()
    progress.prepare(rig.settings, rig.spaces)
    checkpoints = Checkpoints(Path(), [rig.trainer()], progress)

    def go_on(score, called, batches=10):
        for _ in range(batches):
            feed(progress, [[score] * 20], called)
            checkpoints.note_best()

    go_on(50, -1)
    assert progress.goal_reached(rig.settings) == "stop_at_return"
    progress.calls = [Call(0, "set_level", "(1, )")]
    assert not progress.goal_reached(rig.settings)
    go_on(50, -1)  # The call has not reached the actor.
    assert not progress.curves[0].whole.count and progress.recent_return == 50
    go_on(25, 0)
    progress.calls = [Call(1, "set_level", "(1, )")]
    go_on(25, 0)
    checkpoints.save()
    assert (progress.curves[0].whole.count, progress.best_return) == (400, 25)
    assert load_checkpoint(".", best=True).progress["steps"] == progress.steps


def test_a_held_out_best_needs_a_paired_lead_and_survives_calls_and_resumptions():
    trainer, luck = Rig("awkward_envs:Plain").trainer(), np.arange(20.0)
    trainer.settings = dataclasses.replace(trainer.settings, eval_env_kwargs={"split": "x"})
    progress = Progress()
    progress.prepare(trainer.settings, trainer.model.spaces)

    def best_after(checkpoints, steps, returns):
        progress.steps = steps
        checkpoints.offer(checkpoints.snapshot(), Evaluation(steps, [returns.tolist()]))
        checkpoints.save()
        return load_checkpoint(".", best=True).progress["steps"]

    checkpoints = Checkpoints(Path(), [trainer], progress)
    assert best_after(checkpoints, 1, luck + 1) == 1
    assert best_after(checkpoints, 2, luck[::-1]) == 2
    assert best_after(checkpoints, 3, luck) == 1
    progress.calls = [Call(0, "set_level", "(1, )")]
    assert best_after(Checkpoints(Path(), [trainer], progress), 4, luck) == 1
    assert "best_eval_return" not in progress.best_figures()
