import contextlib
import functools
import json
import shlex
import subprocess
import sys
from pathlib import Path

import awkward_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import Rig
from pronk.actors.probing.probe import EnvFacts
from pronk.config.fields import SETTINGS
from pronk.config.storing import storable
from pronk.launch import Config
from pronk.launch.cli.flags import Parser, chosen_settings
from pronk.launch.cli.main import run
from pronk.launch.cli.results import sweep_text
from pronk.launch.playing.evaluate import student_t
from pronk.launch.run import defaults, memory, prepare
from pronk.learner.device.choice import DeviceChoice
from running import pronk


class Wordy(awkward_envs.Plain):
    observation_space = gym.spaces.OneOf([gym.spaces.Discrete(2)])


class Careless(awkward_envs.Plain):
    def _observe(self):
        return 5 + np.random.default_rng().random(3, np.float32)

    def _reward(self, action):
        return 1e7


class Unbuildable(awkward_envs.Plain):
    def __init__(self):
        raise OSError("no licence server")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train awkward_envs:Plane", "Did you mean 'awkward_envs:Plain'"),
        ("train nowhere:Env", "no module 'nowhere'"),
        ("train my_env.py:Env", "write my_env:NAME"),
        ("train test_cli:Wordy", "observation space is OneOf"),
        ("train CartPole-v1 --gama 0.9", "Did you mean --gamma"),
        ("train CartPole-v1 --lr 0.1", "Did you mean --learning-rate"),
        ("train CartPole-v1 --steps many", "steps is 'many'"),
        ("train CartPole-v1 --algo a2c --epochs 4", "epochs is set, but has no effect"),
        ("train CartPole-v1 --config absent.toml", "Cannot read"),
        ("train CartPole-v1 --env-kwargs speed=1", "unexpected keyword argument 'speed'"),
        ("train CartPole-v1 --network nature-cnn", "holds no image"),
        ("train CartPole-v1 --network own_networks:Flatt", "Did you mean 'Flat'"),
        ("train CartPole-v1 --network own_networks:without_a_batch_axis", "returned [8]"),
        ("train CartPole-v1 --listen 7700", "HOST:PORT"),
        ("train CartPole-v1 --cluster slurm", "no Slurm job"),
        ("train", "No environment"),
        ("train CartPole-v1 --checkpoint-seconds 2M", "for counts, not for times"),
        ("actors box:1 --wait-seconds 1k", "for counts, not for times"),
        ("trian CartPole-v1", "Did you mean 'train'"),
        ("eval absent", "not a run folder"),
        ("eval absent --episodes 0", "above 0"),
        ("resume absent", "not a run folder"),
        ("report absent", "not a run folder"),
        ("eval absent --csv .", "a folder, a pipe or a device"),
        ("tune CartPole-v1 --output .", "a folder, a pipe or a device"),
        pytest.param(
            "train CartPole-v1 --device cuda",
            "device is cuda, but",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_leaves_no_folder(words, said, capsys):
    assert run(words.split()) == 2
    error = capsys.readouterr().err
    assert said in error and error.count("\n") == 1
    assert not list(Path().glob("runs/*"))


def test_an_environment_that_cannot_be_built_shows_its_traceback(capsys):
    assert run(["train", "test_cli:Unbuildable"]) == 1
    assert 'raise OSError("no licence server")' in capsys.readouterr().err


def test_help_is_short_and_imports_no_torch():
    words = [sys.executable, "-X", "importtime", "-m", "pronk.launch", "train", "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "--max-lag" in result.stdout and len(result.stdout.splitlines()) < 130
    assert " torch" not in result.stderr


def test_a_module_in_the_working_directory_is_found():
    Path("my_env.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=5)"
    )
    pronk("train my_env:Mine-v0 --steps 512 --run-dir run")
    assert json.loads(pronk("eval run --json --episodes 13"))["returns"] == [5] * 13


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (
            "test_cli:Careless",
            0,
            ["outside its space", "one seed", "scale is extreme", "µs a step"],
        ),
        ("awkward_envs:NanObservation --env-kwargs rate=0.01", 1, ["PROBLEM", "NaN"]),
    ],
)
def test_check_explains_what_it_finds(words, status, said, capsys):
    assert run(["check", *words.split()]) == status
    output = capsys.readouterr().out
    assert all(text in output for text in said), output


def test_check_tries_the_evaluation_environment_too(capsys):
    assert run(["check", "CartPole-v1", "--eval-env-kwargs", "nonsense=1"]) == 2
    assert "With eval_env_kwargs" in capsys.readouterr().err


def settings_from(line):
    parser = Parser()
    parser.settings([name for name in SETTINGS if name != "env"])
    return chosen_settings(parser.parse(shlex.split(line)))


def test_a_repeated_flag_adds_to_a_list_or_a_table():
    line = """--env-kwargs a=1,b=1 --log-info x --env-kwargs '{"b": 2}' --log-info y"""
    assert settings_from(line) == {"env_kwargs": {"a": 1, "b": 2}, "log_info": ("x", "y")}


def test_a_sweeps_best_settings_can_be_pasted_as_flags():
    best = dict(lstm=False, clip_rewards=False, hidden=(8, 8), wrappers=("m:W(k=1)",), gamma=0.9)
    best["env_kwargs"] = {"split": "a b; $x", "range": (1, 2)}
    text = sweep_text({"best": storable(best), "trials": [], "run_dir": "sweep"}, None)
    assert settings_from(text.split("Best: ")[1].splitlines()[0]) == best


def test_eval_gives_an_interval_and_records_a_video(capsys, monkeypatch):
    import imageio.v2 as imageio

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    Rig("CartPole-v1").checkpoint().save(Path("policy"))
    assert run(["eval", "policy", "--json", "--episodes", "11", "--video", "play.mp4"]) == 0
    result = json.loads(capsys.readouterr().out)
    margin = 2.228 * np.std(result["returns"], ddof=1) / 11**0.5
    expected = [result["mean_return"] - margin, result["mean_return"] + margin]
    assert result["confidence_interval"] == pytest.approx(expected, abs=0.01)
    with imageio.get_reader("play.mp4") as video:
        assert video.get_data(5).shape == (400, 600, 3)


@pytest.mark.parametrize(("degrees", "tabled"), [(5, 2.571), (19, 2.093), (120, 1.980)])
def test_students_t(degrees, tabled):
    assert student_t(degrees) == pytest.approx(tabled, abs=0.004)


def test_output_that_is_closed_or_full_gives_no_traceback():
    for redirection, status in (">&-", 0), (">/dev/full", 1):
        command = f"{sys.executable} -m pronk.launch --help {redirection}"
        result = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert result.returncode == status and "Traceback" not in result.stderr


@pytest.mark.parametrize(("update_works", "envs"), [(True, 256), (False, 32)])
def test_ataris_sizes_follow_the_device_that_was_really_chosen(update_works, envs, monkeypatch):
    choice = DeviceChoice(torch.device("cuda" if update_works else "cpu"))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(memory, "learner_device", lambda *_: contextlib.nullcontext(choice))
    monkeypatch.setattr(defaults, "usable_cores", lambda: 64)
    facts = EnvFacts(Rig("awkward_envs:Plain").checkpoint().spaces, True, None)
    asked = Config(env="any", network="mlp", steps=500_000)
    sized = functools.partial(prepare.complete, asked, facts)
    with memory.settings_and_device(sized, facts.spaces) as (settings, _):
        assert settings.envs == envs
