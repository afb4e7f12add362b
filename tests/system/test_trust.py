"""A run folder from someone else is data."""

import dataclasses
import re
import shutil
import sys
from pathlib import Path

import pytest
from pronk.config.fields import given
from pronk.config.resolving import stored_settings
from pronk.launch.cli.main import run
from pronk.launch.folder import config_text
from pronk.policy import load_policy
from pronk.policy.checkpoint import BEST, Checkpoint
from pronk.system.errors import ConfigError
from pronk.system.trust import Trust

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def their_run(**changes):
    shutil.copytree(STORED, "theirs")
    for path in Path("theirs/checkpoints").iterdir():
        saved = Checkpoint.load(path)
        settings = stored_settings(given(saved.settings) | changes)
        dataclasses.replace(saved, settings=settings).save(path)
    Path("theirs/config.toml").write_text(config_text(settings))
    Path("theirs/payload.py").write_text("open('harm', 'w')\ndef make(): pass")
    return "theirs"


@pytest.fixture(autouse=True)
def own_code(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "mine", "theirs", "theirs.payload":
        sys.modules.pop(name, None)
    Path("mine.py").write_text(
        "import functools, os\nfrom os import mkdir\nfrom awkward_envs import Plain\n"
        "bound = functools.partial(mkdir, 'harm')\nmade = functools.partial(Plain)"
    )


@pytest.mark.parametrize(
    "name",
    [
        "os:mkdir",
        "this:s",
        "mine:os.mkdir",
        "mine:mkdir",
        "mine:bound",
        "numpy:save",
        "mine:Plain.step.__class__",
        "pip.__main__:main",
        "theirs.payload:make",
        "theirs.payload:Id-v0",
        "theirs.payload:",
        "gymnasium.wrappers:importlib.import_module",
        "pronk.system.child:ChildProcess",
    ],
)
def test_other_code_is_refused_before_it_runs(name):
    with pytest.raises(ConfigError, match="would run code"):
        Trust.of(their_run(), []).check_environment(name, {})
    assert not Path("harm").exists() and "this" not in sys.modules


@pytest.mark.parametrize(("function", "argument"), [("make", "id"), ("load_env_creator", "name")])
def test_so_is_a_module_that_gymnasium_would_be_asked_to_import(function, argument):
    trust, name = Trust.of(their_run(), []), f"gymnasium.envs.registration:{function}"
    with pytest.raises(ConfigError, match="part of the run folder"):
        trust.check_environment(name, {argument: "theirs.payload:make"})


def test_a_lone_checkpoints_folder_counts_as_its_run_folder():
    lone = shutil.copy(Path(their_run(), "checkpoints", BEST), "theirs")
    with pytest.raises(ConfigError, match="part of the run folder"):
        Trust.of(lone, []).check_parts(["theirs.payload:make"])


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "ale_py:ALE/Pong-v5",
        "mine:Plain",
        "mine:made",
        "ale_py.env:AtariEnv",
        "gymnasium.wrappers:TimeLimit",
        "gymnasium:make_vec",
    ],
)
def test_environments_and_the_users_own_code_need_no_flag(name):
    assert Trust.of(their_run(), []).check_environment(name, {}) is None


def test_allow_opens_one_module_and_not_what_that_imports():
    trust = Trust.of(their_run(), ["theirs.payload,mine"])
    trust.check_environment("theirs.payload:make", {})
    assert Path("harm").exists()
    with pytest.raises(ConfigError, match="--allow posix"):
        trust.check_environment("mine:mkdir", {})


@pytest.mark.parametrize(
    ("words", "changes"),
    [
        ("eval theirs", dict(env="os:mkdir", env_kwargs={"path": "harm"})),
        ("eval theirs/checkpoints/best.safetensors", dict(wrappers=["theirs.payload:make"])),
        ("resume theirs --steps 1M", dict(env="os:mkdir", env_kwargs={"path": "harm"})),
        ("resume theirs --steps 1M", dict(network="theirs.payload:make")),
        ("export theirs --onnx x", dict(network="theirs.payload:make")),
        ("train CartPole-v1 --init-from theirs", dict(network="mine:bound")),
        ("resume theirs --steps 1M", dict(key_file="theirs/key", listen="127.0.0.1:0")),
    ],
)
def test_each_way_of_opening_a_run_checks(words, changes, capsys):
    their_run(**changes)
    assert run(words.split()) == 2 and not Path("harm").exists()
    assert re.search("add --allow|with --key-file", capsys.readouterr().err)


def test_load_policy_checks_too():
    with pytest.raises(ConfigError, match=r"allow=\['os'\]"):
        load_policy(their_run(network="os:abort"))
