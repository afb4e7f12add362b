"""Scores that count every episode, and outputs that say what the scores alone would hide."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import subtle_envs
import torch
from gymnasium.vector import SyncVectorEnv
from parts import Rig, in_one_process, saved
from pronk.actors.envs.group import MOST_BROKEN_STEPS
from pronk.launch import evaluate, export_onnx, train
from pronk.launch.cli.main import run
from pronk.learner.scores.contest import Contest
from pronk.learner.scores.curve import Curve
from pronk.policy import load_policy
from pronk.protocol.wire.unroll import BROKE, ENDED, RESET, RETURN, TRUNCATED
from running import PRONK


def calendars(num_envs):
    return SyncVectorEnv([subtle_envs.Calendar] * num_envs)


@pytest.mark.parametrize("env", ["subtle_envs:Calendar", calendars])
def test_episodes_are_those_that_one_copy_plays_in_turn(env):
    assert evaluate("random", env=env)["returns"] == pytest.approx(list(range(20)))


def test_an_episode_that_breaks_counts_with_all_that_it_was_paid(capsys):
    words = "eval subtle_envs:safe subtle_envs:risky --env subtle_envs:BlowsUp --episodes 300"
    assert run([*words.split(), "--json"]) == 0
    safe, risky = json.loads(capsys.readouterr().out)["policies"]
    assert (safe["mean_return"], safe["broken_episodes"]) == (20, 0)
    assert risky["mean_return"] == pytest.approx(-332, abs=100)
    assert risky["broken_episodes"] == sum(x != 40 for x in risky["returns"])
    assert run(words.split()) == 0
    said = capsys.readouterr().out
    assert "risky is worse" in said and f"risky: {risky['broken_episodes']} broke" in said


def test_training_learns_not_to_break_the_simulator():
    progress = in_one_process("subtle_envs:BlowsUp", steps="60k").progress
    assert progress.mean_return > 10 and progress.figures()["broken_episodes"] > 50


@pytest.mark.parametrize("then", ["goes on", "ends", "raises"])
def test_breaking_is_no_way_out_of_costs(then):
    rig = Rig("subtle_envs:CostlyDays", rows=8, unroll_steps=64, env_kwargs={"then": then})
    data = rig.unroll()
    assert (data.rows.rewards == -1).all() and (data.episodes[:, ENDED] == BROKE).all()
    if then == "goes on":
        assert (data.episodes[:, RETURN] == -30).all()
    else:  # The costs that would have followed are in the value of the final observation.
        assert set(data.rows.flags.ravel()) == {0, TRUNCATED | RESET}


def test_a_broken_episode_that_never_ends_is_cut():
    result = evaluate("random", env="subtle_envs:CostlyDays", env_kwargs={"then": "never ends"})
    assert result["broken_episodes"] == 20 and not result["capped_episodes"]
    assert MOST_BROKEN_STEPS < result["mean_episode_steps"] < MOST_BROKEN_STEPS + 10


def test_a_comparison_shows_info_and_claims_the_same_episodes_only_if_they_are(capsys, monkeypatch):
    monkeypatch.setattr("pronk.actors.envs.index._NAME", f"test-{os.getpid()}")  # Others hold some.
    monkeypatch.setattr(subtle_envs.OwnDice, "ports_used", used := [])
    words = "eval subtle_envs:safe random random --env subtle_envs:OwnDice --episodes 1"
    assert run(words.split()) == 0 and used and max(used) <= 1
    assert "Each played 1 episodes of its own" in capsys.readouterr().out
    assert (
        run(["eval", "random", "random", "--env", "user_envs:Splits", "--log-info", "profit"]) == 0
    )
    said = capsys.readouterr().out
    assert "profit" in said.splitlines()[0] and "the same 20 episodes" in said


def test_a_reward_after_leaving_counts():
    result = evaluate(lambda _: 1, env="subtle_envs:Decoy", episodes=2)
    assert result["agents"] == {role: {"mean_return": 10} for role in ("scout", "runner")}
    assert in_one_process("subtle_envs:Decoy", steps="30k").progress.mean_return > 9


def test_no_policy_is_credited_with_the_episodes_of_those_before_a_collapse():
    curve, rng = Curve(), np.random.default_rng(0)
    contest = Contest([curve])
    for version in range(40):  # Each version's episodes come one batch late.
        contest.follow(1000 * (version + 1), lambda version=version: version)
        level = -2 if version <= 1 else -20
        curve.add(
            np.arange(0, 1000, 10) + 1000 * version,
            rng.normal(level, 0.1, 100),
            1000 * (version + 1),
        )
    best, standing = contest.result()
    assert best == 0 and standing.score == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize(
    ("env", "held_out", "said"),
    [
        ("subtle_envs:LongValidation", "validation", "1 of the evaluated episodes were cut"),
        ("test_true_scores:FailsWhenHeldOut", "validation", "Every evaluation failed"),
    ],
)
def test_a_run_says_what_became_of_its_evaluations(env, held_out, said, capsys):
    train(env, steps=2048, eval_env_kwargs={"split": held_out}, eval_episodes=1, run_dir="run")
    assert said in capsys.readouterr().err
    assert run(["report", "run"]) == 0 and said in Path("run/report.html").read_text()


class FailsWhenHeldOut(subtle_envs.LongValidation):
    def play(self, action):
        assert self.length == 20
        return super().play(action)


def test_an_export_can_sample_and_says_when_it_should(capsys):
    folder = saved(in_one_process("subtle_envs:StickyDoor", steps=2048))
    assert run(["export", folder, "--onnx", "greedy.onnx"]) == 0
    assert "Export it with --sampled" in capsys.readouterr().out


@pytest.mark.parametrize("env", ["awkward_envs:MaskInInfo", "awkward_envs:HybridAction"])
def test_a_sampled_export_draws_as_the_policy_does(env):
    learner = in_one_process(env, steps=2048)
    with torch.no_grad():
        learner.trainer.model.policy_head.weight.normal_(0, 0.1)
    result = export_onnx(saved(learner), "policy.onnx", sampled=True, episodes=0)
    count, rng = 20_000, np.random.default_rng(0)
    seen = np.eye(3, dtype="f4")[[0] * count]
    feed = {
        "observation": seen,
        "noise": rng.normal(size=(count, result["inputs"]["noise"]["shape"][1])).astype("f4"),
    }
    masks = np.array([[True, False, True] * 2] * count) if "mask" in result["inputs"] else None
    drawn = onnxruntime.InferenceSession("policy.onnx").run(
        None, feed | ({} if masks is None else {"mask": masks})
    )
    expected = learner.trainer.model.spaces.action.flatten(
        load_policy("run", seed=0).act_batch(seen, masks=masks)
    )
    for ours, theirs in zip(drawn, expected, strict=False):
        assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.03)


def test_a_reader_that_leaves_early_is_no_error():
    words = [*PRONK, "eval", "random", "--env", "CartPole-v1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
