"""What a sweep varies, and its loop on runs whose scores are made up."""

import json
import os
import signal
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import optuna
import pytest
from parts import Rig
from pronk.actors.probing.probe import EnvFacts
from pronk.config.fields import given
from pronk.launch import Config, ConfigError, RunError, sweep
from pronk.launch.reporting.report import write_report
from pronk.launch.sweeping import slots as _slots
from pronk.launch.sweeping.messages import Finished, Orders, Reading
from pronk.launch.sweeping.scores import score_of
from pronk.launch.sweeping.space import Search
from pronk.launch.sweeping.sweep import _Sweep
from pronk.launch.sweeping.trial import train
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
        (["gama=0.9"], "Did you mean 'gamma'"),
        (["gamma"], "NAME=A,B"),
        (["gamma=0.5,2"], "1 or less"),
        (["gamma=0.9:0.5"], "lower first"),
        (["gamma="], "no value"),
        (["seed=1,2"], "--seeds"),
        (["clip=0.1", "clip=0.2"], "varied twice"),
    ],
)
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
            if asked["device"] in monkeypatch.broken_gpus:
                theirs.send(Finished(None, "It is full.", gpu_failed=True))
            score = monkeypatch.score(asked)
            for fraction in 0.2, 0.5, 0.8:
                theirs.send(Reading(fraction, score))
            theirs.send(Finished(None, "It broke.") if asked["lstm"] else Finished(score))

        def poll(self):
            return 0

        def ask_to_end(self):
            pass

        def close(self, patience):
            pass

    monkeypatch.stop_at, monkeypatch.broken_gpus = None, ()
    monkeypatch.score = lambda asked: asked["epochs"] + asked["seed"] / 10
    monkeypatch.setattr(_slots, "ChildProcess", Instant)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return runs


def result_of(asked):
    loop = _Sweep(asked, Path(), frozenset())
    loop.run()
    return loop.save()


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


def test_each_gpu_that_torch_can_use_gets_one_large_network_at_a_time(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(_slots, "usable_cores", lambda: 8)
    monkeypatch.setattr(_slots, "free_memory", lambda: 1 << 40)
    monkeypatch.setattr(_slots, "machine_has_gpu", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert [x.device for x in _slots.machine_slots(Config(), 20)] == ["auto"] * 8
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [x.device for x in _slots.machine_slots(Config(), 20, lambda: False)] == ["cpu"] * 8
    found = [(x.device, x.cores) for x in _slots.machine_slots(Config(), 20)]
    assert found == [("cuda:0", [0, 1, 2, 3]), ("cuda:1", [4, 5, 6, 7])]
    assert [len(x.cores) for x in _slots.machine_slots(Config(device="cpu"), 4)] == [2] * 4


@pytest.mark.parametrize(
    ("vary", "large"),
    [("gamma=0.9", False), ("hidden=[8],[1024,1024]", True), ("network=mlp,my:net", True)],
)
def test_only_large_networks_are_given_a_gpu(vary, large):
    facts = EnvFacts(Rig("awkward_envs:Plain").checkpoint().spaces, False, False, None)
    assert _slots.has_large_networks(search(vary), facts) is large


@pytest.mark.parametrize(
    ("broken", "used"), [(["cuda:0"], "cuda:1"), (["cuda:0", "cuda:1"], "cpu")]
)
def test_a_failed_gpu_is_retired_and_costs_no_trial(started, monkeypatch, broken, used):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(_slots, "_usable_gpus", lambda: 2)
    monkeypatch.broken_gpus = broken
    result = result_of(search("epochs=1,2,3"))
    assert [x["state"] for x in result["trials"]] == ["complete"] * 3
    assert sorted(x["device"] for x in started) == sorted(broken + [used] * 3)


def test_a_sweep_whose_named_gpu_fails_stops_with_all_its_trials_left(started, monkeypatch):
    monkeypatch.broken_gpus = ["cuda:7"]
    with pytest.raises(RunError, match="no GPU that works: It is full"):
        result_of(search("epochs=1,2,3", device="cuda:7"))
    assert [x["score"] for x in result_of(search("epochs=1,2,3", device="cpu"))["trials"]] == [
        3,
        2,
        1,
    ]


def test_a_trial_tells_a_missing_gpu_from_its_own_fault():
    for asked, gpu_failed in (dict(device="cuda:99"), True), (dict(network="nature-cnn"), False):
        sent, config = [], Config(env="awkward_envs:Plain", run_dir="run", **asked)
        train(Orders(given(config), [], frozenset()), sent.append)
        assert sent[-1].score is None and sent[-1].gpu_failed is gpu_failed


@pytest.mark.parametrize("glued", [False, True])
def test_a_journal_torn_anywhere_in_its_last_line_still_opens(started, glued):
    result_of(search("epochs=1:1000", trials=2))
    journal = Path("optuna.log")
    *lines, last = journal.read_bytes().splitlines(keepends=True)
    for length in 1, 5, 40, len(last) - 1:
        journal.write_bytes(b"".join([*lines, last[:length], *lines[:2] * glued]))
        trials = result_of(search("epochs=1:1000", trials=3))["trials"]
        assert [x["state"] for x in trials] == ["complete"] * 3
        assert result_of(search("epochs=1:1000", trials=3))["trials"] == trials


@pytest.mark.parametrize("units", [1e-6, 1, 1e6])
@pytest.mark.parametrize("held_out", [False, True])
def test_each_task_counts_equally_whatever_its_units(started, monkeypatch, units, held_out):
    def score(asked):
        """More epochs gain much on one task, and lose a little on the other."""
        returns = {"a": asked["epochs"], "b": (100 - asked["epochs"]) * units}
        tasks = {
            name: {"mean_return": x, "return_std": 0.0, "best_eval_return": x}
            for name, x in returns.items()
        }
        return score_of({"tasks": tasks}, held_out=held_out)

    monkeypatch.score = score
    config = Config(env=["a", "b"])
    first = result_of(Search.of(config, ["epochs=1:9"], 1, 1))
    result = result_of(Search.of(config, ["epochs=1:9"], 4, 1))
    assert first["best_score"] == 1 and result["task_scales"] == first["task_scales"]
    assert result["best"]["epochs"] == max(x["epochs"] for x in started)


def test_a_sweep_keeps_no_secret_and_scores_its_winner_afresh(monkeypatch):
    secret = "correct-horse-battery"
    asked = dict(vary=["gamma=0.9"], steps=2048, run_dir="sweep", output="best.toml", quiet=True)
    result = sweep("guarded_envs:Guarded", env_kwargs={"api_key": secret}, **asked)
    assert (
        2 < result["best_fresh_score"] <= 10 and result["best_fresh_score"] != result["best_score"]
    )
    assert not [x for x in Path().rglob("*") if x.is_file() and secret.encode() in x.read_bytes()]
    monkeypatch.setenv("KEY", secret)
    assert sweep("guarded_envs:Guarded", env_kwargs={"api_key": "env:KEY"}, **asked) == result
