"""Training on from an earlier policy keeps what works, and explores once that has stopped."""

import csv
import statistics
from pathlib import Path

import pytest
import subtle_envs
from pronk.launch import evaluate, resume, train
from pronk.policy import load_policy

QUIET = dict(deterministic=True, envs=16, actors=1)


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    run = tmp_path_factory.mktemp("settled") / "run"
    train("subtle_envs:Setpoint", steps="30k", run_dir=run, **QUIET)
    return run


def test_a_policy_that_no_longer_earns_explores_again(settled):
    train(
        "subtle_envs:Setpoint",
        env_kwargs={"aim": 0.5},
        init_from=settled,
        steps="30k",
        run_dir="moved",
        **QUIET,
    )
    assert evaluate("moved", episodes=20)["mean_return"] > 7


def test_a_policy_that_still_earns_keeps_its_small_spread(settled, caplog):
    before = evaluate(settled, episodes=20)["mean_return"]
    train("subtle_envs:Setpoint", init_from=settled, steps="8k", run_dir="same", **QUIET)
    resume("same", steps="24k")
    rows = csv.DictReader(Path("same/episodes.csv").read_text().splitlines())
    returns = [float(row["return"]) for row in rows]
    worst = min(statistics.fmean(returns[i : i + 100]) for i in range(len(returns) - 100))
    assert before > 7 and worst > before - 0.3 and "fitted" not in caplog.text


def test_sac_starts_from_a_gaussian_policy(settled):
    train("subtle_envs:Setpoint", algo="sac", init_from=settled, steps=256, run_dir="sac")
    observation = [0.0] * len(subtle_envs.Setpoint().reset()[0])
    old, new = (load_policy(x).act(observation, greedy=True) for x in (settled, "sac"))
    assert new == pytest.approx(old, abs=0.15)
