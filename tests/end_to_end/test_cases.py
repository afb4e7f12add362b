"""Awkward environments, through the real processes and on default settings."""

import contextlib
import json
import sys
import time
from pathlib import Path

import awkward_envs
import numpy as np
import pytest
from parts import in_one_process, saved
from pronk.launch import ConfigError, RunError, train
from pronk.launch.playing.episodes import Plan
from pronk.launch.playing.evaluate import score_policy
from pronk.policy import load_policy
from pronk.policy.checkpoint import load_checkpoint
from running import Command, latest, marked_processes, pronk, read_metrics, summary

slow = pytest.mark.slow


def case(name, random=3.3, best=10.0, marks=(), **settings):
    return pytest.param(name, random, best, settings, marks=marks, id=name)


def learn(name, random=3.3, best=10.0, **settings):
    """Train, and check that a fresh evaluation covers two thirds of the way from random to best."""
    aim, least_steps = random + 0.9 * (best - random), settings.pop("least_steps", 0)

    def passes(figures):
        if "env_kwargs" not in settings:
            plan = Plan(episodes=40, max_steps=1000, greedy=True)
            figures = score_policy(load_checkpoint("run"), plan)
        return figures["mean_return"] >= random + 2 / 3 * (best - random)

    def learned(metrics, run):
        if metrics["steps"] <= least_steps or (metrics["mean_return"] or random) < aim:
            return False
        run.save()  # Any one update can set a policy back, so its evaluation is waited for too.
        return passes(metrics)

    result = train(
        f"awkward_envs:{name}", steps="500k", callback=learned, run_dir="run", **settings
    )
    checkpoint = load_checkpoint("run")
    assert all(x.isfinite().all() for x in (checkpoint.model | checkpoint.trainer).values())
    assert result["stopped_by"] == "callback" or passes(result)
    return result


@pytest.mark.parametrize(
    ("name", "random", "best", "settings"),
    [
        case("Plain", algo="a2c"),
        case("ImageAndVector", marks=slow),
        case("HybridAction", 3.6, marks=slow),
        case("MaskedMemory", 0.33, 1, lstm=True),
        *(
            case(name, marks=slow)
            for name in (
                "ReusedBuffer",
                "Float64Observation",
                "TupleObservation",
                "BinaryBoard",
                "NegativeStart",
                "MaskInInfo",
                "MaskMethod",
                "ArrayReward",
                "Plain",
            )
        ),
        case("ScalarAction", 4.0, marks=slow),
        case("MatrixAction", 3.8, marks=slow),
        case("UnboundedAction", 4.8, marks=slow),
        case("MultiDiscreteAction", 3.6, marks=slow),
        case("CueThenDelay", 0.33, 1, marks=slow, lstm=True),
        case("TinyRewardTrading", 0, 0.05, marks=slow, lstm=True),
        case("HugeRewardTrading", 0, 5e6, marks=slow, lstm=True),
    ],
)
def test_learns(name, random, best, settings):
    assert learn(name, random, best, **settings)["actor_restarts"] == 0


@slow
def test_memory_is_needed_for_the_cue():
    assert train("awkward_envs:CueThenDelay", steps="30k", run_dir="run")["mean_return"] < 0.6


@pytest.mark.parametrize(
    ("name", "values"),
    [("CutByTimeLimit", [10]), ("EndsForGood", [1]), ("ThreeRooms", [0, 10, 20])],
)
def test_true_values_are_learned(name, values):
    policy = load_policy(
        saved(in_one_process(f"awkward_envs:{name}", gamma=0.9, steps="50k", epochs=2))
    )
    learned = [policy.value(room) for room in np.eye(3)[: len(values)]]
    assert learned == pytest.approx(values, abs=0.03 * max(values))


@pytest.mark.parametrize("name", ["NanReward", pytest.param("NanObservation", marks=slow)])
def test_nans_are_dropped_counted_and_named(name, capsys):
    result = learn(name, env_kwargs={"rate": 1 / 1000}, least_steps=20_000)
    assert result["invalid_steps"] > 0 and "NaN" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "said", "settings"),
    [
        ("RaisesSometimes", "in _fault\n", {}),
        pytest.param("ExitsSometimes", "exited with code 139", {}, marks=slow),
        pytest.param(
            "HangsSometimes", "no progress for 3 s", dict(stall_seconds=3, actors=4), marks=slow
        ),
    ],
)
def test_a_failing_actor_is_named_and_replaced(name, said, settings, capsys):
    result = learn(name, env_kwargs={"rate": 1 / 2000}, least_steps=30_000, **settings)
    assert result["actor_restarts"] > 0 and said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "error", "said"),
    [
        ("NanReward", ConfigError, "NaN or infinite"),
        pytest.param("NanObservation", ConfigError, "NaN or infinite", marks=slow),
        ("RaisesSometimes", RunError, "(?s)in _fault.*contact solver diverged.*pronk check"),
        pytest.param("ExitsSometimes", RunError, "exited with code 139", marks=slow),
        pytest.param("HangsSometimes", RunError, "no progress", marks=slow),
    ],
)
def test_an_environment_that_always_fails_stops_the_run(name, error, said):
    with pytest.raises(error, match=said):
        train(f"awkward_envs:{name}", env_kwargs={"rate": 1}, stall_seconds=2, run_dir="run")


@pytest.mark.slow
def test_a_slow_simulator_is_not_taken_for_dead():
    run = Command(
        "train awkward_envs:SlowButAlive --env-kwargs step_seconds=1 --stall-seconds 5 "
        "--actors 1 --run-dir run"
    )
    run.until(
        lambda: sum(m["verdict"]["cause"] == "simulator" for m in read_metrics(Path("run"))) > 4,
        "lines",
    )
    assert "in the environment" in run.stop(15)
    assert (summary()["actor_restarts"], summary()["steps"], summary()["bottleneck"]) == (
        0,
        0,
        "actors",
    )


class Closing(awkward_envs.OwnChildProcess):
    def __init__(self):
        super().__init__()
        self.note = Path(f"open-{self.child.pid}").absolute()
        self.note.touch()

    def close(self):
        super().close()
        self.note.unlink()


class Swallowing(Closing):
    """Once it is told to, it waits in one step, and swallows whatever interrupts that."""

    def step(self, action):
        if Path("wait").exists():
            with contextlib.suppress(BaseException):
                Path("wait").rename("waiting")
                time.sleep(600)
        return super().step(action)


def test_an_environment_that_swallows_the_stop_is_closed_all_the_same():
    run = Command("train test_cases:Swallowing --steps 1B --actors 1 --envs 2 --run-dir run")
    run.until(lambda: read_metrics(Path("run")), "a line of metrics")
    Path("wait").touch()
    run.until(Path("waiting").exists, "an environment that waits")
    run.stop(15)
    assert not list(Path().glob("open-*"))


def test_every_environment_is_closed_and_no_child_is_left():
    result = train("test_cases:Closing", stop_at_return=9, steps="100k", run_dir="run")
    assert result["stopped_by"] == "stop_at_return"
    assert not list(Path().glob("open-*")) and not marked_processes()


@pytest.mark.slow
def test_an_environment_that_prints_disturbs_nothing():
    said = pronk("train awkward_envs:PrintsEveryStep --stop-at-return 9.5 --run-dir run")
    assert "tick=" not in said and "tick=" in Path("run/logs/actor-0.log").read_text()
    assert json.loads(pronk("eval run --json"))["mean_return"] > 7.8


@slow
def test_an_endless_episode_is_said_to_be_so():
    said = pronk("train awkward_envs:NeverEnds --steps 30k --run-dir run")
    assert "no episode has ended" in said and latest()["mean_return"] is None
    said = pronk("eval run --episodes 3 --max-steps 100 --greedy")
    assert "Mean return 100 " in said and "3 did not end" in said


def test_the_old_gym_api_is_named():
    with pytest.raises(ConfigError, match=r"old Gym API.*Port it"):
        train("awkward_envs:OldGymApi")


@slow
@pytest.mark.parametrize(
    "name", ["OwnPort", "ParsesArguments", "MaskInObservation", "ManyPlanes", "Timestamp"]
)
def test_learns_as_people_write_it(name):
    pronk(
        f"train user_envs:{name} --steps 100k --stop-at-return 9.3 --eval-seconds 1 --run-dir run"
    )
    assert summary()["actor_restarts"] == 0
    assert json.loads(pronk("eval run --greedy --json"))["mean_return"] > 7.8


@slow
@pytest.mark.parametrize("size", [1e2, 1e6, 1e30])
def test_a_sensor_spike_is_named_and_does_no_harm(size, capsys):
    asked = dict(steps="200k", stop_at_return=475, deterministic=True)
    result = train("user_envs:SensorSpike", env_kwargs={"size": size}, **asked)
    assert result["stopped_by"] == "stop_at_return" and "observation[0]" in capsys.readouterr().err


@slow
@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("OnePerProcess", 1, "--envs-per-actor 1"),
        ("ShapeChanges", 2, "(1,), but its space says (3,)"),
    ],
)
def test_stops_clearly(name, status, said):
    assert said in pronk(f"train user_envs:{name}", status)[-400:]


def test_what_a_script_defines_or_registers_reaches_the_actors():
    Path("script.py").write_text(
        """
import gymnasium as gym, torch, user_envs
from pronk.launch import train
from pronk.policy import load_policy

class Mine(user_envs.TypedArguments, user_envs.ParsesArguments):
    def __init__(self, size, prices, function, env_index):
        user_envs.TypedArguments.__init__(self, size, prices, function)
        user_envs.ParsesArguments.__init__(self)

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

def network():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 16), torch.nn.ReLU())

gym.register("Mine-v0", "__main__:Mine")
result = train(
    "Mine-v0", network=network, wrappers=[Doubled, lambda env: env], stop_at_return=15,
    env_kwargs=dict(size=(1, 3), prices={0: 1.0}, function="sphere"),
    log_info="absent", run_dir="run",
)
print(result["stopped_by"], load_policy("run").act([[[0, 0, 1]]], greedy=True))
"""
    )
    said = Command("script.py --its-own-flag", program=[sys.executable]).finish()
    assert said.endswith("stop_at_return 2\n") and "log_info asks for 'absent'" in said
