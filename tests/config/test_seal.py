"""A stored run reaches beyond its process only if this user chose that."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from guarded_envs import SECRET
from pronk.config.fields import given
from pronk.config.seal import Seal
from pronk.launch import Config, ConfigError, evaluate, resume, train
from pronk.launch.cli.main import run
from pronk.launch.folder import config_text
from pronk.launch.run.received import check_received
from pronk.policy.checkpoint import Checkpoint, load_checkpoint

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"
REACHING = dict(
    listen="127.0.0.1:0", hosts=("box.invalid",), cluster="slurm", wandb="theirs", key_file="key"
)


def their_run(calls=(), **changes):
    shutil.copytree(STORED, "theirs")
    for path in Path("theirs/checkpoints").iterdir():
        saved = Checkpoint.load(path)
        settings = dataclasses.replace(saved.settings, **changes)
        progress = saved.progress | {"calls": list(calls)}
        dataclasses.replace(saved, settings=settings, progress=progress).save(path)
    Path("theirs/config.toml").write_text(config_text(settings))


@pytest.mark.parametrize("name", REACHING)
def test_a_setting_counts_if_it_is_sealed_here_or_repeated(name):
    stored = given(Config(env="any", **{name: REACHING[name]}))

    def check(settings, overrides):
        check_received(Seal(Path()), settings, overrides, None, None)

    with pytest.raises(ConfigError, match=f"--{name.replace('_', '-')}"):
        check(stored, {})
    check(stored, {name: REACHING[name]})
    assert not Path(".pronk").exists()
    Seal(Path()).add(stored, [])
    check(stored | {"gamma": 0.5}, {})
    assert Path(".pronk/seal-key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(ConfigError, match=name):
        check(stored | {name: REACHING[name] * 2}, {})
    Path(".pronk/seal-key").write_text("ab" * 32)
    with pytest.raises(ConfigError, match=name):
        check(stored, {})


def test_one_message_names_all_and_its_flags_clear_them(capsys):
    call = {"serial": 0, "method": "harm", "arguments": "(1, )"}
    their_run([call], listen="127.0.0.1:0", wandb="theirs", key_file="key")
    assert run(["resume", "theirs", "--steps", "62k"]) == 2
    said = capsys.readouterr().err
    flags = ["--listen none", "--wandb none", "--key-file none", "--no-replay-calls"]
    assert all(flag in said for flag in [*flags, "--listen 127.0.0.1:0", "--replay-calls"])
    assert run(f"resume theirs --steps 62k {' '.join(flags)}".split()) == 0
    assert not load_checkpoint("theirs").progress["calls"]
    assert not any(Path(name).exists() for name in ("key", ".pronk", "theirs/wandb"))


def test_a_strangers_run_cannot_read_a_variable(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    their_run(env="guarded_envs:Guarded", env_kwargs={"api_key": "env:KEY"})
    for opening in lambda: evaluate("theirs"), lambda: resume("theirs", steps="1M"):
        with pytest.raises(ConfigError, match="repeat it with --env-kwargs api_key=env:KEY"):
            opening()
    assert evaluate("theirs", episodes=2, env_kwargs="api_key=env:KEY")["mean_return"] > 5


@pytest.mark.parametrize(
    "change", [{"env": "other"}, {"wrappers": ("W",)}, {"env_kwargs": {"a": "env:A", "to": "x"}}]
)
def test_a_variable_is_sealed_for_one_environment(change):
    stored = given(Config(env="any", env_kwargs={"a": "env:A"}))
    Seal(Path()).add(stored, [])
    assert Seal(Path()).covers_references(stored)
    assert not Seal(Path()).covers_references(stored | change)


def test_ones_own_calls_and_variables_need_no_flag(monkeypatch):
    def steer(metrics, handle):
        handle.call_envs("set_fee", 2.0)
        return True

    monkeypatch.setenv("KEY", SECRET)
    asked = dict(env_kwargs="api_key=env:KEY", log_info="fee", steps="1B", quiet=True)
    steps = train("guarded_envs:Guarded", run_dir="run", callback=steer, **asked)["steps"]
    assert resume("run", steps=steps + 4096, quiet=True)["episode/fee"] == 2
    Path("run/seal.json").write_text("[")
    with pytest.raises(ConfigError, match=r"set_fee\(2.0.*--replay-calls"):
        resume("run", steps="1B")
