"""Learning from a function, a run or a data set before the first step."""

import contextlib
import warnings
from pathlib import Path

import numpy as np
import pytest
import teachers
from parts import in_one_process, saved
from pronk.launch import ConfigError, evaluate, resume, train
from pronk.launch.imitation import lesson
from pronk.launch.imitation.lesson import Lesson
from pronk.launch.imitation.process import _teacher
from pronk.learner.start import starting_models
from pronk.policy import load_policy
from running import pronk, read_metrics


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch, tmp_path):
    monkeypatch.setattr(lesson, "_ROUND_STEPS", 512)
    monkeypatch.setattr(lesson, "_MOST_ROUNDS", 8)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def taught(env, imitate, folder="run", **asked):
    """A run folder with the policy as its lesson leaves it."""
    sizes = dict(steps=1, hidden=[32], unroll_steps=16, batch_steps=256, gamma=0.9, lstm_size=16)
    learner = in_one_process(env, imitate=imitate, **sizes | asked)
    settings, spaces = learner.settings, learner.trainer.model.spaces
    models, teacher = starting_models(settings, spaces, None), _teacher(settings, spaces, [])
    with contextlib.closing(Lesson(settings, spaces, models, lambda: None)) as given:
        _ = given.copy_teacher(teacher) if teacher else given.copy_recordings(imitate, None)
    for trainer, model in zip(learner.trainers, models, strict=True):
        trainer.model.load_state_dict(model.state_dict())
    return saved(learner, folder)


def test_the_student_copies_a_function_keeps_exploring_and_knows_its_values():
    folder = taught("teachers:Signs", "teachers:sign", gamma=0)
    assert evaluate(folder, greedy=True)["mean_return"] == 8
    share = evaluate(folder, episodes=300)["mean_return"] / 8
    assert 0.93 < share < 0.995
    assert load_policy(folder).value([0.7]) == pytest.approx(share, abs=0.1)


def test_numbers_are_copied_in_the_environments_units_and_a_run_can_teach():
    first = taught("teachers:Aim", "teachers:aim", "first")
    second = taught("teachers:Aim", first, "second", distribution="squashed")
    for folder in first, second:
        assert evaluate(folder, greedy=True)["mean_return"] > -0.4
        assert -1.4 < evaluate(folder, episodes=100)["mean_return"] < -0.3
    with pytest.raises(ConfigError, match="does not fit teachers:Signs: its action space"):
        taught("teachers:Signs", first)


@pytest.mark.slow
def test_a_textbook_algorithm_fits_its_own_critic_and_leaves_the_policy_as_taught():
    asked = dict(algo="textbook-ppo", minibatch_steps=64, learning_rate=3e-3, gamma=0)
    folder = taught("teachers:Signs", "teachers:sign", **asked)
    assert evaluate(folder, greedy=True)["mean_return"] == 8
    assert load_policy(folder).value([0.7]) == pytest.approx(1, abs=0.6)


@pytest.mark.slow
def test_each_role_is_taught():
    result = evaluate(taught("games:Crowd", "teachers:target"), greedy=True)["agents"]
    assert result["picker"]["mean_return"] == pytest.approx(11 / 3)
    assert result["pointer"]["mean_return"] > 5.4


@pytest.mark.slow
def test_entities_are_taught_and_evaluation_can_make_room_for_more():
    folder = taught("knowing_envs:Loudest", "teachers:loudest", max_entities=4)
    options = dict(greedy=True, env_kwargs="least=6,most=6")
    assert evaluate(folder, max_entities=6, **options)["mean_return"] > 0.8
    with pytest.raises(ConfigError, match="Raise --max-entities to 6"):
        evaluate(folder, **options)


def record(name, env, function):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    buffers = []
    for seed in range(40):
        observations, actions, over = [env.reset(seed=seed)[0]], [], False
        while not over:
            actions.append(function(observations[-1]))
            observation, _, over, *_ = env.step(actions[-1])
            observations.append(observation)
        ends = np.arange(1, len(actions) + 1) == len(actions)
        arrays = np.array(observations), np.array(actions), np.zeros(len(ends)), ends, ends & False
        buffers.append(EpisodeBuffer(seed, seed, None, *arrays, infos={}))
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            name, buffers, observation_space=env.observation_space, action_space=env.action_space
        )


def test_recordings_fill_the_replay_of_sac():
    record("signs/expert-v0", teachers.Signs(), teachers.sign)
    asked = dict(algo="sac", samples_per_step=1, steps=256, actors=1, hidden=(8,))
    train("teachers:Signs", imitate="minari:signs/expert-v0", run_dir="run", **asked)
    assert read_metrics("run")[-1]["algo/replay_steps"] == 40 * 8 + 256
    Path("notes.csv").write_text("a,b")
    with pytest.raises(ConfigError, match="is no checkpoint"):
        taught("teachers:Signs", "notes.csv", "second")


def test_a_data_set_teaches_and_one_with_other_spaces_is_refused():
    record("signs/expert-v0", teachers.Signs(), teachers.sign)
    folder = taught("teachers:Signs", "minari:signs/expert-v0")
    assert evaluate(folder, greedy=True)["mean_return"] == 8
    with pytest.raises(ConfigError, match=r"its action space is Discrete\(3, start=1\), not Box"):
        taught("teachers:Aim", "minari:signs/expert-v0")
    with pytest.raises(ConfigError, match="minari list local"):
        taught("teachers:Aim", "minari:signs/other-v0")


@pytest.mark.slow
def test_a_memory_is_taught_and_a_teacher_may_have_one():
    env = "awkward_envs:CueThenDelay"
    teacher = saved(in_one_process(env, steps=40_000, memory="gru"), "teacher")
    theirs = evaluate(teacher, greedy=True, episodes=50)["mean_return"]
    ours = evaluate(taught(env, teacher, memory="lstm"), greedy=True, episodes=50)["mean_return"]
    assert theirs > 0.9 and ours > 0.9


@pytest.mark.slow
def test_a_run_starts_from_its_lesson_and_a_resumed_one_does_not_repeat_it(capsys):
    sizes = dict(actors=1, steps=2048, batch_steps=512, hidden=[32], run_dir="run")
    train("teachers:Signs", imitate=teachers.sign, eval_steps=512, **sizes)
    scores = {
        x["eval_at_steps"]: x["eval_return"] for x in read_metrics("run") if "eval_return" in x
    }
    assert scores == dict.fromkeys(range(0, 2049, 512), 8)
    assert "made the teacher's choice" in capsys.readouterr().out
    assert resume("run", steps=4096)["eval_return"] == 8
    assert "Learning from" not in capsys.readouterr().out


@pytest.mark.slow
def test_the_check_takes_no_policy_that_sac_holds_still_for_a_dead_one():
    assert "Ready to train" in pronk("check CartPole-v1 --algo sac --imitate teachers:one")


@pytest.mark.slow
def test_an_illegal_action_is_refused_before_anything_is_written():
    said = pronk("train games:Nim --opponent teachers:one --run-dir run", status=2)
    assert "teachers:one returned 1, an illegal action: the mask was [1, 0]" in said
    said = pronk("check teachers:Signs --imitate teachers:zero", status=2)
    assert "lies outside the action space" in said and not Path("run").exists()
