"""Scoring saved policies: other splits, episodes' info, opponents and batches of observations."""

import csv
from pathlib import Path

import numpy as np
import pytest
import user_envs
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from parts import Rig, in_one_process, saved
from pronk.launch import ConfigError, evaluate, export_onnx, train
from pronk.launch.cli.main import run
from pronk.launch.playing.episodes import Played
from pronk.launch.playing.evaluate import _game_name, csv_text, episode_rows
from pronk.learner.progress import Progress
from pronk.policy import Policy, load_policy
from pronk.policy.checkpoint import load_checkpoint
from pronk.protocol.wire.unroll import INFO, RETURN
from running import latest, pronk


def test_another_split_is_scored_with_each_episodes_last_info(capsys):
    learner = in_one_process("user_envs:Splits", steps=16_000, log_info="profit,is_success")
    figures = learner.progress.figures()
    assert figures["episode/profit"] == pytest.approx(figures["mean_return"], abs=0.3)
    assert figures["episode/is_success"] > 0.8 and learner.take_averages()["info/is_success"] < 0.3
    result = evaluate(
        saved(learner), greedy=True, env_kwargs={"split": "test"}, csv="e.csv", episodes=70
    )
    assert result["mean_return"] == 20 and result["info"] == {"profit": 20, "is_success": 1}
    rows = list(csv.DictReader(Path("e.csv").read_text().splitlines()))
    assert len(rows) == 70 and (rows[69]["episode"], rows[69]["profit"]) == ("69", "20.0")

    assert not capsys.readouterr().err
    with open("run/config.toml", "a") as file:
        file.write('split = "test"\n')
    assert evaluate("run", greedy=True)["mean_return"] == 10
    assert "another env_kwargs" in capsys.readouterr().err


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environments_last_info_is_of_the_episode_that_ended(mode):
    rig = Rig(
        lambda: SyncVectorEnv([user_envs.Splits] * 4, autoreset_mode=mode),
        log_info="profit",
        unroll_steps=40,
    )
    returns, profits = rig.unroll().episodes[:, [RETURN, INFO]].T.tolist()
    assert profits == returns and len(set(returns)) > 1


def test_a_memorised_split_is_named_and_both_scores_are_shown(capsys):
    result = train(
        "misleading:ByHeart", steps="24k", actors=1, eval_env_kwargs="split=other", run_dir="run"
    )
    assert result["verdict"]["learning"]["cause"] == "overfitting"
    assert result["recent_return"] > 17 > result["eval_return"]
    low, high = result["best_eval_interval"]
    assert low < result["best_eval_return"] < high
    assert run(["eval", "run", "--best"]) == 0
    said = capsys.readouterr().out
    assert ", evaluated " in said and "on fresh held-out" in said and " in training, and " in said


def test_the_score_of_a_held_out_best_comes_from_episodes_that_chose_nothing():
    asked = dict(eval_env_kwargs="split=other", eval_seconds=0.1, run_dir="run", quiet=True)
    result = train("misleading:Noise", steps="8k", actors=1, **asked)
    best = Progress.stored(load_checkpoint("run", best=True).progress)
    (choosing,), (scoring,) = best.evaluation.returns, best.best_evaluation.returns
    replayed = evaluate("run", best=True, greedy=True, env_kwargs="split=other")["returns"]
    assert len({*choosing, *scoring, *replayed}) == 20 + len(scoring) + 20
    assert result["best_eval_return"] == pytest.approx(np.mean(scoring))


def test_a_simulator_that_never_unloads_goes_on_after_a_capped_episode(monkeypatch):
    folder = saved(in_one_process("user_envs:Splits", steps=1, envs_per_actor=1))
    monkeypatch.setattr(user_envs.OnePerProcess, "loaded", False)
    result = evaluate(folder, env="user_envs:NeverUnloaded", episodes=9, max_steps=3)
    assert (result["capped_episodes"], result["mean_episode_steps"]) == (9, 3)


def test_a_name_stays_text_in_a_spreadsheet():
    played = {"=1+1": [Played(-1.0, 3, False, False, {"@x": -2.0})], "b": []}
    assert csv_text(episode_rows(played)).split() == [
        "task,episode,return,steps,capped,'@x",
        "'=1+1,0,-1.0,3,0,-2.0",
    ]


def test_both_seats_are_played_equally_often_and_other_games_are_refused(capsys):
    first = saved(in_one_process("games:OverAtOnce", steps=1), "first")
    result = evaluate(first, opponent="random", episodes=99)
    assert (result["episodes"], result["win_rate"], result["loss_rate"]) == (100, 0.5, 0.5)
    assert result["win_rate_interval"] == pytest.approx([0.4038, 0.5962], abs=1e-4)

    strong = saved(in_one_process("games:Nim", steps=12_000), "strong")
    weak = saved(in_one_process("games:Nim", steps=1, policies="shared", seed=1), "weak")
    assert evaluate(strong, opponent=weak, episodes=200, video="game.gif")["win_rate"] > 0.65
    assert evaluate(strong, max_steps=2, log_info="sticks")["capped_episodes"] == 20
    assert run(["eval", strong, "--opponent", "random"]) == 0 and "Wins" in capsys.readouterr().out
    other = saved(in_one_process("games:OtherNim", steps=1), "other")
    for opponent in first, other:
        with pytest.raises(ConfigError, match="trained on another game"):
            evaluate(strong, opponent=opponent)
    with pytest.raises(ConfigError, match="single agent"):
        evaluate(saved(in_one_process("CartPole-v1", steps=1)), opponent="random")


def test_a_side_that_takes_no_part_is_passed_over():
    result = evaluate(
        saved(in_one_process("games:EmptyChair", steps=1)), opponent="random", episodes=9
    )
    assert sorted(result["returns"]) == [21] * 3 + [42] * 3


@pytest.mark.slow
def test_a_simulator_that_never_unloads_is_evaluated_to_the_end():
    sizes = "--envs 1 --envs-per-actor 1 --actors 1 --steps 4096 --run-dir run"
    pronk(f"train user_envs:NeverUnloaded {sizes} --eval-env-kwargs split=x --eval-seconds 0.1")
    assert latest()["eval_at_steps"] == 4096


def test_each_role_learns_and_has_its_own_policy_and_score():
    folder = saved(
        learner := in_one_process(
            "games:Crowd", steps=16_000, replay=1, epochs=2, gamma=0, batch_steps=1024
        )
    )
    figures = learner.progress.figures()
    picker, pointer = (figures["agents"][role]["mean_return"] for role in ("picker", "pointer"))
    assert picker > 2.5 and pointer > 2.5
    assert figures["mean_return"] == pytest.approx((3 * picker + pointer) / 4)
    assert evaluate(folder, greedy=True)["agents"]["picker"]["mean_return"] == pytest.approx(11 / 3)
    assert load_policy(folder, agent="picker_2").act(1, greedy=True) == 1
    left, right = load_policy(folder, agent="pointer").act_batch([[-0.5], [0.5]], greedy=True)
    assert left < -0.2 and right > 0.2
    assert (
        export_onnx(folder, "p.onnx", agent="pointer")["outputs"]["action"]["type"]
        == "tensor(float)"
    )
    for agent, said in (None, "several policies"), ("pilot", "no agent 'pilot'"):
        with pytest.raises(ConfigError, match=said):
            load_policy(folder, agent=agent)


@pytest.mark.parametrize(
    ("env", "lstm"), [("HybridAction", False), ("ImageAndVector", False), ("MaskedMemory", True)]
)
def test_a_batch_gets_the_actions_that_a_loop_would(env, lstm):
    rig = Rig(f"awkward_envs:{env}", lstm=lstm).with_opinions()
    rows, space = rig.unroll().rows, rig.spaces.observation
    batched, singles = Policy(rig.model), [Policy(rig.model) for _ in range(4)]
    for t in range(16):
        masks = rows.masks[:, t] if rig.spaces.masked else None
        seen = space.assemble(x[:, t] for x in rows.observations)
        actions = rig.spaces.action.flatten(batched.act_batch(seen, masks=masks, greedy=True))
        for row, policy in enumerate(singles):
            one = space.assemble(x[row, t] for x in rows.observations)
            action = policy.act(one, mask=None if masks is None else masks[row], greedy=True)
            for part, parts in zip(rig.spaces.action.flatten(action), actions, strict=True):
                assert np.allclose(part, parts[row], atol=1e-4)
        batched.reset([t % 4])
        singles[t % 4].reset()
    with pytest.raises(ValueError, match="leading batch axis"):
        batched.act_batch(one)


def test_a_game_is_known_by_its_id_and_by_its_functions_and_can_be_filmed():
    names = "classic/tictactoe-v3", "pettingzoo.classic.tictactoe.tictactoe:env"
    assert len(set(map(_game_name, [*names, "a:env", "b:env", "a:make", "b:make"]))) == 5
    folder = saved(in_one_process(names[1], steps=1, batch_steps=64))
    assert evaluate(folder, episodes=1, video="game.gif") and Path("game.gif").stat().st_size
