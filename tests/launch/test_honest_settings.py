"""A setting does what it says, or is refused, and a run keeps to its budget."""

import dataclasses
import functools
from pathlib import Path

import pytest
from pronk.actors.probing.probe import ProbeOrders
from pronk.actors.probing.trial import examine
from pronk.config.fields import SETTINGS, given
from pronk.config.resolved import EnvSettings
from pronk.launch import Config, ConfigError, sweep, train
from pronk.launch.cli.main import run
from pronk.launch.run.prepare import check_settings, complete

STORED = Path(__file__).parents[1] / "stored"


@functools.cache
def facts(env):
    sent = []
    examine(ProbeOrders(EnvSettings.of(Config(env=env), None), 0, 20.0), sent.append)
    return sent[0]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("asked", [{}, {"algo": "a2c"}, {"algo": "sac"}, {"memory": "lstm"}])
def test_a_typed_default_changes_nothing(env, asked):
    usual = complete(Config(env=env, **asked), facts(env))
    for name, value in given(usual).items():
        if SETTINGS[name].metadata["section"] in ("learning", "network"):
            typed = complete(Config(env=env, **asked | {name: value}), facts(env))
            if name.endswith("_steps"):  # A size that is typed also stays when more actors join.
                typed = dataclasses.replace(typed, max_envs=usual.max_envs)
            if name.endswith("_steps") or name == "epochs":  # So do the passes, at any speed.
                typed = dataclasses.replace(typed, fit_epochs=usual.fit_epochs)
            assert typed == usual, name


@pytest.mark.parametrize(
    ("env", "asked"),
    [
        ("CartPole-v1", {"initial_std": 0.3}),
        ("CartPole-v1", {"lstm_size": 32}),
        ("CartPole-v1", {"samples_per_step": 3}),
        ("CartPole-v1", {"algo": "a2c", "clip": 0.1}),
        ("Pendulum-v1", {"hindsight": 0.2}),
        ("Pendulum-v1", {"algo": "sac", "clip": 0.1}),
    ],
)
def test_a_setting_without_effect_is_refused_by_name(env, asked):
    with pytest.raises(ConfigError, match=f"{[*asked][-1]} is set, but has no effect"):
        check_settings(Config(env=env, **asked), facts(env), asked)


def test_a_memory_keeps_the_critics_norm_and_rate():
    plain, remembering = (
        complete(Config(env="CartPole-v1", lstm=x), facts("CartPole-v1")) for x in (False, True)
    )
    assert plain.critic_norm and remembering.critic_norm
    assert remembering.critic_rate_factor == plain.critic_rate_factor != 1


@pytest.mark.parametrize("folder", ["format-1/run", "format-2/gru", "format-2/sac"])
def test_a_stored_runs_settings_serve_a_new_run(folder):
    config = str(STORED / folder / "config.toml")
    assert run(["train", "--config", config, "--run-dir", "new", "--seconds", "0.1"]) == 0


def test_a_setting_that_is_gone_is_refused_as_a_flag_and_left_out_of_a_file(capsys, caplog):
    assert run(["train", "CartPole-v1", "--entropy-floor", "0.5"])
    assert "entropy_floor is gone" in capsys.readouterr().err
    Path("old.toml").write_text("entropy_floor = 0.5\nfinal_value_weight = 1\nsteps = 64")
    assert run(["train", "CartPole-v1", "--config", "old.toml"]) == 0
    assert "no longer apply: entropy_floor." in caplog.text


def test_the_default_sweep_begins_with_the_default_recipe():
    usual = given(complete(Config(env="CartPole-v1", steps=1024), facts("CartPole-v1")))
    (trial,) = sweep("CartPole-v1", steps=1024, trials=1, run_dir="sweep")["trials"]
    assert len(trial["settings"]) == 4 and trial["settings"].items() <= usual.items()
    with pytest.raises(ConfigError, match="initial_std is varied, but has no effect"):
        sweep("CartPole-v1", vary=["initial_std=0.1,0.3"])


def test_many_environments_keep_to_a_small_budget():
    result = train("CartPole-v1", envs=1000, steps="5k", actors=1)
    assert 5000 <= result["steps"] <= 6000
    with pytest.raises(ConfigError, match="one batch takes"):
        train("CartPole-v1", envs=1000, unroll_steps=64, batch_steps=64_000, steps="5k")
