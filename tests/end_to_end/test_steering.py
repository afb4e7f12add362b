"""Callbacks that steer a run, through real pools."""

import contextlib

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
import user_envs
from parts import in_one_process
from pronk.actors.envs.calls import call_env
from pronk.actors.groups import open_group
from pronk.config.files import read_settings
from pronk.config.resolving import resolve
from pronk.launch import Config, ConfigError, evaluate, resume, train
from pronk.launch.run.control import Steering
from pronk.learner.progress import Progress
from pronk.policy.checkpoint import load_checkpoint
from pronk.protocol.wire.keys import read_or_create_key
from pronk.protocol.wire.messages import Call
from pronk.system.imports import named
from running import Command, marked_processes, read_metrics


def test_a_curriculum_reaches_replacements_late_joiners_and_a_resumed_run():
    """An episode of Levels returns ten times its level."""
    read_or_create_key("key")
    stages, saves = [], []

    def steer(metrics, run):
        run.log(stage=len(stages), loss=torch.tensor(1.0))
        if not stages and metrics["steps"]:
            run.call_envs("set_level", 7)
            run.call_envs("set_level", 3)
            run.set(learning_rate=2**-11)
            stages.append(None)
        elif len(stages) == 1 and metrics["mean_return"] == 30:
            saves.append(run.save())
            marked_processes("pronk-actor")[0].kill()
            address = read_settings("run/config.toml")["listen"]
            stages.append(Command(f"actors {address} --actors 1 --key-file key --allow user_envs"))
        elif len(stages) == 2:
            assert metrics["mean_return"] == 30 and metrics.get("learning_rate", 2**-11) == 2**-11
            working = [host["steps_per_second"] > 0 for host in metrics["hosts"].values()]
            if not metrics["actor_restarts"]:  # That actor was being replaced anyway.
                for process in marked_processes("pronk-actor")[:1]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            elif working == [True, True]:
                run.stop()

    result = train(
        "user_envs:Levels",
        steps="1B",
        actors=1,
        listen="127.0.0.1:0",
        key_file="key",
        callback=steer,
        run_dir="run",
    )
    stages[1].finish()
    assert result["stopped_by"] == "callback" and saves[0].exists()
    assert [line["stage"] for line in read_metrics("run")[-2:-1]] == [2]
    assert result["best_return"] == 30 and "steady at 30" in result["verdict"]["learning"]["text"]
    assert evaluate("run", episodes=2)["mean_return"] == 10

    def mistyped(metrics, run):
        if metrics["steps"] > result["steps"]:
            assert metrics["mean_return"] == 30 and metrics.get("learning_rate", 2**-11) == 2**-11
            run.call_envs("set_level", 4, "too many")

    with pytest.raises(ConfigError, match=r"set_level.*raised TypeError"):
        resume("run", callback=mistyped, listen=None, quiet=True)
    progress = Progress.stored(load_checkpoint("run").progress)
    assert [(call.method, call.arguments) for call in progress.calls] == [("set_level", "(3, )")]
    assert set(progress.returns) == {30}


def test_a_call_reaches_environments_for_which_a_vector_implementation_stood_in():
    def end_at_once(metrics, run):
        if metrics["steps"]:
            run.call_envs("set_wrapper_attr", "x_threshold", 0.0)
        return metrics["mean_return"] == 1

    sizes = dict(actors=1, envs=32, unroll_steps=8, batch_steps=256)
    result = train("CartPole-v1", steps="1B", callback=end_at_once, **sizes)
    assert result["stopped_by"] == "callback" and not result["actor_restarts"]


@pytest.mark.parametrize(
    ("use", "said"),
    [
        (lambda run: run.call_envs("set_level", object()), "cannot send its arguments"),
        (lambda run: run.call_envs("__init__"), "public method"),
        (lambda run: run.call_envs("load", [0.5] * 100_000), "a file's name"),
        (lambda run: run.set(gamma=0.5), "only learning_rate and entropy_weight"),
        (lambda run: run.set(learning_rate=-1), "above 0"),
        (lambda run: run.log(steps=1), "pronk's own"),
        (lambda run: run.log(mood="calm"), "Pass one number"),
    ],
)
def test_a_misused_handle_says_how(use, said):
    learner, written = in_one_process("user_envs:Levels", steps=1, batch_steps=64), []
    steering = Steering(lambda metrics, run: use(run), learner, None, None)
    with pytest.raises(ConfigError, match=said):
        steering.report({"steps": 0}, written.append)
    assert written == [{"steps": 0}]


def test_a_callback_with_one_required_parameter_gets_only_the_metrics():
    steering = Steering(lambda metrics, limit=5: metrics["steps"] > limit, None, None, None)
    for steps in 5, 6:
        assert not steering.stopped
        steering.report({"steps": steps}, lambda _: None)
    assert steering.stopped


@pytest.mark.parametrize("vector", [False, True])
def test_calls_pass_wrappers_and_reach_the_first_episode(vector):
    def make():
        return gym.wrappers.TimeLimit(user_envs.Levels(), 50)

    with named((lambda: gym.vector.SyncVectorEnv([make] * 2)) if vector else make) as name:
        settings = resolve(Config(env=name), "discrete").environment
        group = open_group(settings, 2, 0, calls=[Call(0, "set_level", "(5,)")])
    group.step(np.zeros((2, 1), int), np.zeros((2, 0)))
    assert group.rewards.tolist() == [5, 5]
    with pytest.raises(ConfigError, match="Did you mean 'set_level'"):
        call_env(make(), Call(1, "set_levl", "()"))
