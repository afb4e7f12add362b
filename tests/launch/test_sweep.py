"""What a sweep varies, and its loop on runs whose scores are made up."""

import json
import os
import signal
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import optuna
import pytest
from pronk.launch import Config, ConfigError
from pronk.launch.reporting.report import write_report
from pronk.launch.sweeping import slots as _slots
from pronk.launch.sweeping.messages import Finished, Reading
from pronk.launch.sweeping.space import Search
from pronk.launch.sweeping.sweep import _Sweep
from running import Command, pronk


def search(*vary, trials=None, seeds=1, **asked):
    return Search.of(Config(env="any", **asked), vary, trials, seeds)


def drawn(text, count=200):
    ((name, varied),) = search(text).varied.items()
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [varied.suggest(study.ask(), name) for _ in range(count)]


def test_ranges_are_sampled_on_the_scale_that_suits_the_setting():
    assert np.median(drawn("learning-rate=1e-5:1e-1")) == pytest.approx(1e-3, rel=0.6)
    assert np.median(drawn("gamma=0.9:0.999")) == pytest.approx(0.99, abs=0.005)
    assert np.median(drawn("clip=0.1:0.3")) == pytest.approx(0.2, abs=0.02)
    assert set(drawn("batch_steps=512:4k")) == {512, 1024, 2048}
    assert set(drawn("epochs=1:3")) == {1, 2, 3}
    assert set(drawn("hidden=[8,8],[16]")) == {(8, 8), (16,)}


def test_without_vary_it_searches_the_usual_settings_that_are_not_set():
    assert search(gamma=0.9).varied.keys() == {"learning_rate", "gae_lambda", "entropy_weight"}


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        (["gama=0.9"], "Did you mean 'gamma'"), (["gamma"], "NAME=A,B"),
        (["gamma=0.5,2"], "1 or less"),
        (["gamma=0.9:0.5"], "lower first"), (["gamma="], "no value"), (["seed=1,2"], "--seeds"),
        (["clip=0.1", "clip=0.2"], "varied twice"),
    ],
)  # fmt: skip
def test_a_bad_vary_is_named(vary, said):
    with pytest.raises(ConfigError, match=said):
        search(*vary)


@pytest.fixture
def started(monkeypatch):
    """Runs end at once. They score epochs, plus a tenth of the seed, and fail with an LSTM."""
    runs = []

    class Instant:
        def __init__(self, command, orders, learner):
            asked, (self.channel, theirs) = orders.settings, Pipe()
            if len(runs) == monkeypatch.stop_at:
                monkeypatch.stop_at = None
                raise KeyboardInterrupt
            runs.append(asked)
            score = asked["epochs"] + asked["seed"] / 10
            for fraction in 0.2, 0.5, 0.8:
                theirs.send(Reading(fraction, score))
            theirs.send(Finished(None, "It broke.") if asked["lstm"] else Finished(score))

        def poll(self):
            return 0

        def close(self, patience):
            pass

    monkeypatch.stop_at = None
    monkeypatch.setattr(_slots, "ChildProcess", Instant)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return runs


def result_of(asked):
    sweep = _Sweep(asked, Path(), frozenset())
    sweep.run()
    return sweep.save()


def test_a_grid_outlives_failures_and_a_kill_and_stops_hopeless_trials(started, monkeypatch):
    asked = search("epochs=1,2,3,4,5,6,7,8,9,10", "lstm=no,yes", "clip=0.1,0.2", seeds=2)
    monkeypatch.stop_at = 9
    with pytest.raises(KeyboardInterrupt):
        result_of(asked)
    result = result_of(asked)
    trials = result["trials"]
    assert len({json.dumps(x["settings"]) for x in trials}) == len(trials) == 40
    assert result["best"]["epochs"] == 10 and result["best_score"] == pytest.approx(10.05)
    assert all(x["state"] != "complete" for x in trials if x["settings"]["lstm"])
    pruned = [x["settings"]["epochs"] for x in trials if x["state"] == "pruned"]
    assert pruned and np.mean(pruned) < 4 and next(iter(result["importance"])) == "epochs"
    assert "Which settings mattered" in write_report(["."], None).read_text()
    count = len(started)
    assert result_of(asked) == result and len(started) == count < 60
    with pytest.raises(ConfigError, match="differs in seeds"):
        result_of(search("epochs=1,2,3,4,5,6,7,8,9,10", "lstm=no,yes", "clip=0.1,0.2"))


def test_a_sweep_over_ranges_can_be_given_more_trials(started):
    first = result_of(search("epochs=1:1000", trials=5))["trials"]
    both = result_of(search("epochs=1:1000", trials=10))["trials"]
    assert all(trial in both for trial in first) and len({x["score"] for x in both}) > 7


def test_varied_arguments_are_added_to_the_fixed_ones(started):
    result_of(
        search("env_kwargs=fee=1,fee=2", "epochs=1", "lstm=no", env_kwargs={"fee": 0, "a": 7})
    )
    assert sorted((x["env_kwargs"]["fee"], x["env_kwargs"]["a"]) for x in started) == [
        (1, 7),
        (2, 7),
    ]


@pytest.mark.slow
def test_a_trial_goes_on_with_the_code_that_the_sweeps_command_names(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/simulator.py").write_text(
        "from awkward_envs import Plain\ndef make():\n    return Plain()"
    )
    monkeypatch.setenv(
        "PYTHONPATH", f"{Path('site-packages').absolute()}:{os.environ['PYTHONPATH']}"
    )
    words = "sweep simulator:make --vary gamma=0.9 --steps 1B --seconds 40 --run-dir sweep"
    first = Command(words)
    first.until_it_trains("sweep/trial-0-seed-0")
    first.stop(signal.SIGTERM)
    assert "Best: --gamma 0.9" in pronk(words)


def test_each_gpu_gets_one_trial_at_a_time(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(_slots, "usable_cores", lambda: 8)
    monkeypatch.setattr(_slots, "free_memory", lambda: 1 << 40)
    monkeypatch.setattr(_slots, "machine_has_gpu", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    found = [(x.device, x.cores) for x in _slots.machine_slots(Config(), 20)]
    assert found == [("cuda:0", [0, 1, 2, 3]), ("cuda:1", [4, 5, 6, 7])]
    assert [len(x.cores) for x in _slots.machine_slots(Config(device="cpu"), 4)] == [2] * 4
