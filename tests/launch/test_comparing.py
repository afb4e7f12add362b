"""Scripted policies, comparisons on the same episodes, and what a run records for them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import teachers
from gymnasium import spaces
from parts import Rig, filled_spaces_env, in_one_process, saved
from pronk.actors.agents.scripted import Script
from pronk.launch import Config, ConfigError, evaluate, export_onnx, resume, train
from pronk.launch.cli.main import run
from pronk.launch.playing.comparing import lead
from pronk.launch.playing.episodes import Plan, play_alone
from pronk.launch.reporting.curves import points
from pronk.launch.reporting.runs import read_all
from pronk.launch.run.scripts import check_stored_scripts
from pronk.learner.scores import episode_file
from pronk.learner.scores.episode_file import EpisodeFile
from pronk.protocol.spaces.actions import ActionDecoder
from pronk.system.imports import named
from pronk.system.trust import Trust
from running import Command, read_metrics, summary


def test_an_episodes_seed_depends_neither_on_the_policy_nor_on_the_number_of_environments():
    checkpoint = Rig("teachers:Luck").checkpoint()

    def returns(name, envs):
        script = Script(name, checkpoint.settings)
        return [x.total for x in play_alone(checkpoint, Plan(30, 99, most_envs=envs), None, script)]

    plain = returns("teachers:zero", 30)
    assert len(set(plain)) > 25 and returns("teachers:one", 4) == [x + 1 for x in plain]


def test_a_paired_interval_shows_a_lead_far_below_the_noise(capsys):
    folder = saved(in_one_process("teachers:Luck", steps=1, hidden=[4]))
    result = evaluate(["teachers:zero", teachers.one, folder], episodes=100, csv="e.csv")
    better, policy = result["differences"]
    assert better["confidence_interval"] == [1, 1] and better["differs"]
    assert 0 < policy["confidence_interval"][0] < policy["confidence_interval"][1] < 1
    assert result["policies"][2]["returns"] == evaluate(folder, episodes=100)["returns"]
    alone = evaluate("teachers:zero", env="teachers:Luck", episodes=100)
    assert alone["returns"] == result["policies"][0]["returns"] and alone["std_return"] > 200
    assert pd.read_csv("e.csv").policy.value_counts().tolist() == [100] * 3
    assert run(["eval", folder, folder, "teachers:one"]) == 0
    said = capsys.readouterr().out
    assert "run shows no clear difference from run" in said and "one is better than run" in said
    with pytest.raises(ConfigError, match="say where to play"):
        evaluate("random")


def test_the_interval_of_a_difference_holds_the_truth_19_times_in_20_also_across_seeds():
    rng = np.random.default_rng(0)
    for seeds in 1, 5:
        wrong = 0
        for _ in range(1000):
            skill = rng.normal(size=(2, seeds, 1, 1)) * (seeds > 1)
            returns = skill + rng.normal(size=(2, seeds, 1, 20)) + 50 * rng.normal(size=20)
            wrong += lead(*returns)["differs"]
        assert 25 < wrong < 70


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 3, r"returned 3, an illegal action: the mask was \[1, 1, 0\]"),
        (lambda x: 0, r"lies outside the action space Discrete\(3, start=1\)"),
        (lambda x: 1.5, "lies outside"),
        (lambda x: None, "does not have the form"),
        (lambda x: [1, 1], "does not have the form"),
        (lambda x: x[5], "raised IndexError"),
    ],
)
def test_an_illegal_action_is_refused_with_its_cause(function, cause):
    rig = Rig("teachers:Signs")
    seen = rig.spaces, rig.group.observations, rig.group.masks, np.random.default_rng(0)
    assert Script("teachers:last_legal", rig.settings).act(*seen)[0].tolist() == [[1]] * 4
    with named(function) as name, pytest.raises(ConfigError, match=cause):
        Script(name, rig.settings).act(*seen)


def test_a_function_sees_raw_observations_and_its_action_arrives_unchanged():
    observation = spaces.Dict(n=spaces.Discrete(3, start=5), x=spaces.Box(0, 9, (2,), np.int16))
    parts = spaces.Box(2, 7, (2, 2)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)
    rig = Rig(filled_spaces_env(observation, action := spaces.Tuple(parts)))
    wanted = action.sample()

    def function(seen):
        assert observation.contains(seen) and seen["x"].dtype == np.int16
        return wanted

    with named(function) as name:
        flat = Script(name, rig.settings).act(rig.spaces, rig.group.observations, None, None)
    arrived = ActionDecoder(rig.spaces.action).each(*flat)[3]
    assert all((ours == theirs).all() for ours, theirs in zip(wanted, arrived, strict=True))
    stacked = saved(in_one_process("teachers:Aim", steps=1, frame_stack=3, hidden=[4]))
    assert evaluate([stacked, teachers.aim])["policies"][1]["min_return"] > -1e-5


def test_a_function_plays_the_other_side_in_training_and_in_evaluation():
    # Whoever starts can always win, so half of the games are the most against perfect play.
    settings = dict(steps=6000, batch_steps=512, minibatch_steps=128, hidden=[16], envs=16)
    learner = in_one_process("games:Nim", opponent="teachers:nim", learning_rate=5e-3, **settings)
    assert -0.6 < learner.progress.mean_return < 0.3
    result = evaluate([saved(learner), "random"], opponent=teachers.nim, greedy=True, episodes=100)
    trained, chance = (x["win_rate"] for x in result["policies"])
    assert trained == 0.5 and chance < 0.3
    with pytest.raises(ConfigError, match="single agent"):
        train("teachers:Luck", opponent="teachers:one")
    for name in "opponent", "imitate":
        with pytest.raises(ConfigError, match="would run code"):
            check_stored_scripts(Config(**{name: "os:getcwd"}), Trust.of("run", []), teaches=True)


@pytest.mark.slow
def test_a_remote_pool_plays_the_opponent_if_it_is_allowed():
    learner = Command(
        "train games:Nim --opponent teachers:nim --steps 2048 --batch-steps 512 --actors 0 "
        "--listen 127.0.0.1:0 --key-file key --run-dir run"
    )
    join = f"actors {learner.address()} --actors 1 --key-file key --allow games"
    assert "--allow teachers" in Command(join).finish(2)
    pool = Command(f"{join},teachers")
    assert "zero-sum" not in learner.finish()
    pool.finish()
    assert summary()["mean_return"] < -0.3


def episodes(count, **columns):
    """Rows of the wire's table, with one key of info."""
    plain = dict(total=1.5, length=7, label=0, began=0, ended=1, info=np.nan) | columns
    return np.stack([np.broadcast_to(x, count) for x in plain.values()], 1).astype(float)


def test_the_file_of_episodes_keeps_text_as_text_and_survives_a_resumption():
    settings = in_one_process("teachers:Luck", steps=1, hidden=[4], log_info="=x").settings
    roles, path = ["@a,b", "100%"], Path("episodes.csv")
    file = EpisodeFile(Path(), settings, roles, 0)
    file.add(episodes(2, label=[0, 1], ended=[1, 2], info=[np.nan, -0.25]), 64)
    file.add(episodes(3), 128)
    file.flush()
    path.write_text(path.read_text() + "5,19")  # A crash cut this row short.
    file = EpisodeFile(Path(), settings, roles, 2)
    file.add(episodes(1, label=1), 130)
    file.flush()
    assert path.read_text().splitlines() == [
        "episode,steps,return,length,task,role,ending,'=x",
        '0,64,1.5,7,teachers:Luck,"\'@a,b",terminated,',
        "1,64,1.5,7,teachers:Luck,100%,truncated,-0.25",
        "2,130,1.5,7,teachers:Luck,100%,terminated,",
    ]
    EpisodeFile(Path(), settings, [], 3)
    assert len(pd.read_csv("episodes-until-3.csv")) == 3 and pd.read_csv(path).empty


def test_a_long_runs_episodes_are_sampled_evenly(monkeypatch):
    monkeypatch.setattr(episode_file, "ALL_UNTIL", 5000)
    monkeypatch.setattr(episode_file, "SAMPLED", 500)
    file = EpisodeFile(Path(), Rig("teachers:Luck", log_info="x").settings, ["a", "b"], 0)
    for steps in range(500):
        file.add(episodes(1000, label=np.arange(1000) % 2), steps)
    file.flush()
    table = pd.read_csv("episodes.csv")
    assert table.episode[:5000].tolist() == list(range(5000))
    assert len(table) == pytest.approx(5000 + 500 * np.log(100), abs=20)
    assert (table.role[5000:] == "a").mean() == pytest.approx(0.5, abs=0.02)


def test_a_short_run_is_evaluated_at_fixed_steps_without_its_training_wrappers(capsys):
    sizes = dict(actors=1, batch_steps=256, unroll_steps=16, hidden=[8], run_dir="run")
    measuring = dict(eval_steps=1024, eval_episodes=5, log_info="last")
    result = train(
        "teachers:Signs", steps=8192, train_wrappers=[teachers.Bonus], **sizes | measuring
    )
    assert "with train_wrappers, evaluated" in capsys.readouterr().out
    assert result["returns_include_train_wrappers"] and result["mean_return"] > 800
    scores = {
        x["eval_at_steps"]: x["eval_return"] for x in read_metrics("run") if "eval_return" in x
    }
    assert list(scores) == list(range(0, 8193, 1024)) and max(scores.values()) <= 8
    assert result["best_eval_return"] <= 8 and evaluate("run")["max_return"] <= 8
    assert evaluate("run", wrappers=[teachers.Bonus])["min_return"] >= 800
    (found,), _ = read_all(["run"])
    assert len(points(found, "steps", "recent_return")) > 15
    table = pd.read_csv("run/episodes.csv")
    assert len(table) == result["episodes"] and set(table.length) == {8}
    assert set(table.ending) == {"terminated"} and set(table["last"]) == {0, 1}


@pytest.mark.slow
def test_seeds_train_side_by_side_and_resume_together():
    sizes = dict(actors=1, batch_steps=256, unroll_steps=16, hidden=[8], quiet=True)
    result = train("teachers:Signs", seeds=1, seed=3, steps=256, run_dir="run", **sizes)
    assert [x["run_dir"] for x in result["seeds"]] == ["run/seed-3"]
    # The run is now one that was stopped before its second seed had started.
    Path("run/seeds.json").write_text(json.dumps({"format": 1, "seeds": [3, 4]}))
    first, second = resume("run", steps=512, quiet=True)["seeds"]
    assert first["steps"] == second["steps"] == 512
    assert first["weights_sha256"] != second["weights_sha256"]
    assert pd.read_csv("run/seed-3/episodes.csv").episode.tolist() == list(range(first["episodes"]))
    assert [x.settings["seed"] for x in read_all(["run"])[0]] == [3, 4]
    scored = evaluate("run")
    assert scored["mean_return"] == pytest.approx(np.mean([x["returns"] for x in scored["seeds"]]))
    assert Trust.of("run/seed-3", []).holds("run/anything.py")
    with pytest.raises(ConfigError, match="Name one, such as run/seed-3"):
        export_onnx("run", "policy.onnx")
    with pytest.raises(ConfigError, match="already holds a run"):
        train("teachers:Signs", run_dir="run")
