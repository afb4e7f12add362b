"""Nothing that a run has stored is lost, and sizes are checked before anything starts."""

import dataclasses
import json
import math
import random
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from gymnasium import spaces
from parts import Rig
from pronk.actors.envs.describe import describe_space
from pronk.config.files import read_settings
from pronk.config.resolving import resolve, stored_settings
from pronk.config.settings import Config
from pronk.config.upgrade import upgraded_settings
from pronk.launch import resume
from pronk.launch.cli.main import run
from pronk.launch.folder import write_config
from pronk.launch.run import memory
from pronk.launch.run.defaults import suitable_preset
from pronk.launch.run.memory import device_that_fits
from pronk.launch.run.stored import stored_config
from pronk.learner.checkpoints import Checkpoints, resumed_progress
from pronk.learner.logs import Logs
from pronk.learner.progress import Progress
from pronk.learner.scores.curve import Curve
from pronk.policy import load_policy
from pronk.policy.checkpoint import BEST, load_checkpoint
from pronk.policy.saved import Policy
from pronk.policy.weights import tensors_sha256
from pronk.protocol.spaces.spaces import Spaces
from pronk.system.errors import ConfigError, RunError
from running import summary

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


@pytest.fixture
def folder():
    return Path(shutil.copytree(STORED, "run"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_with_only_its_best_policy_goes_on_from_that(folder, capsys):
    for path in contents(folder):
        if path.name != BEST:
            path.unlink()
    best = load_checkpoint("run", best=True).progress
    assert run(["resume", "run", "--steps", str(best["steps"] + 1024)]) == 0
    assert summary()["steps"] == best["steps"] + 1024 and summary()["recent_return"] > 8
    assert load_checkpoint("run", best=True).progress["best_return"] > 8


def test_an_older_checkpoint_does_not_lower_the_bar_for_best(folder):
    progress = Progress(steps=10**6, episodes=20, curves=[Curve(start=10**6 - 100)])
    progress.curves[0].add(np.full(40, 10**6), np.full(40, 5.0), 10**6)
    before = (folder / "checkpoints" / BEST).read_bytes()
    checkpoints = Checkpoints(folder, [Rig("awkward_envs:Plain").trainer()], progress)
    checkpoints.note_best()
    checkpoints.save()
    assert (folder / "checkpoints" / BEST).read_bytes() == before


@pytest.mark.parametrize(
    ("change", "aside"),
    [
        ({"env_kwargs": {"size": 2}}, "best-until-61440.safetensors"),
        ({"eval_env_kwargs": {"size": 2}}, "best-until-61440.safetensors"),
        ({}, "best.damaged"),
    ],
)
def test_a_best_that_is_damaged_or_of_other_settings_is_kept_and_replaced(folder, change, aside):
    source, trainer = load_checkpoint("run"), Rig("awkward_envs:Plain").trainer()
    trainer.settings = dataclasses.replace(trainer.settings, **change)
    path = folder / "checkpoints" / BEST
    path.write_bytes(before := path.read_bytes()[: None if change else 100])
    progress = resumed_progress(source, trainer.settings)
    assert (progress.mean_return is None) == ("env_kwargs" in change)
    progress.prepare(trainer.settings, trainer.model.spaces)
    progress.best_scores["eval_return"] = 99
    checkpoints = Checkpoints(folder, [trainer], progress)
    assert path.with_name(aside).read_bytes() == before and not progress.best_scores
    progress.returns = [1.0] * 20
    checkpoints.note_best()
    checkpoints.save()
    assert load_checkpoint("run", best=True).progress["returns"] == [1.0] * 20


def test_an_earlier_releases_held_out_best_is_kept_until_it_is_evaluated_again(folder):
    path, trainer = folder / "checkpoints" / BEST, Rig("awkward_envs:Plain").trainer()
    stored, held_out = load_checkpoint(path), {"eval_env_kwargs": {"size": 2}}
    settings = dataclasses.replace(stored.settings, env_kwargs={"api_key": "abc"}, **held_out)
    record = stored.progress | {"best_scores": {"eval_return": 99}}
    dataclasses.replace(stored, settings=settings, progress=record).save(path)
    # Another way to give the same secret makes no other environment.
    trainer.settings = dataclasses.replace(settings, env_kwargs={"api_key": "env:KEY"})
    before, progress = path.read_bytes(), Progress.stored(load_checkpoint("run").progress)
    progress.prepare(trainer.settings, trainer.model.spaces)
    checkpoints = Checkpoints(folder, [trainer], progress)
    checkpoints.save()
    assert path.read_bytes() == before and checkpoints.champion.evaluation is None
    assert "best_eval_return" not in progress.best_figures()


def test_a_finished_run_that_was_moved_names_its_present_folder(folder):
    assert resume(folder.rename("moved"))["run_dir"] == "moved"


def test_no_output_is_written_over_a_checkpoint_and_a_finished_run_stays_as_it_is(folder):
    before = contents(folder)
    for words in "export run --onnx", "report run --output", "tune CartPole-v1 --output":
        assert run([*words.split(), f"run/checkpoints/{BEST}"]) == 2
    assert run(["resume", "run"]) == run(["resume", "run", "--steps", "5"]) == 0
    assert contents(folder) == before


@pytest.mark.parametrize("released", [False, True])
def test_a_settings_file_cut_anywhere_gives_the_checkpoints_settings(folder, released):
    saved = load_checkpoint("run").settings
    if not released:
        saved = dataclasses.replace(saved, env_kwargs={"fee": 0.125, "sizes": [10, 20], "z": 77})
        write_config(folder, saved)
    whole = (folder / "config.toml").read_bytes()
    for length in range(len(whole)):
        (folder / "config.toml").write_bytes(whole[:length] + b"\0" * (length % 2))
        found = stored_settings(stored_config(folder, saved) | {"run_dir": saved.run_dir})
        assert found == saved, whole[:length]


def test_an_edited_settings_file_is_honoured(folder):
    saved, path = load_checkpoint("run").settings, folder / "config.toml"
    edited = path.read_text().replace("gamma = 0.995", "gamma = 0.5")
    for text in edited, edited[: edited.index("learning_rate = 0.0") + 19]:
        path.write_text(text)
        found = stored_config(folder, saved)
        assert (found["gamma"], found["learning_rate"]) == (0.5, saved.learning_rate)


def test_an_earlier_releases_atari_run_keeps_its_entropy_weight(folder):
    path = folder / "config.toml"
    path.write_text(path.read_text().replace('preset = "discrete"', 'preset = "atari-fast"'))
    saved = stored_settings(upgraded_settings(read_settings(path)))
    resumed = resolve(Config(**stored_config(folder, saved)), "atari")
    assert saved.preset == "atari-fast" and not saved.anneal_entropy and not resumed.anneal_entropy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("line", "kwargs"), [("limit = 100\n", {"limit": 100}), ("", {})])
def test_so_is_an_edit_of_its_very_last_entry(folder, line, kwargs, encoding):
    saved = dataclasses.replace(load_checkpoint("run").settings, env_kwargs={"limit": 1000})
    write_config(folder, saved)
    path = folder / "config.toml"
    path.write_text(path.read_text().replace("limit = 1000\n", line), encoding)
    assert stored_config(folder, saved)["env_kwargs"] == kwargs


def test_weights_that_have_overflowed_replace_no_checkpoint(folder):
    before, trainer = contents(folder), Rig("awkward_envs:Plain").trainer()
    trainer.model.policy_head.weight.data.fill_(1e25)
    progress = Progress.stored(load_checkpoint("run").progress)
    progress.prepare(trainer.settings, trainer.model.spaces)
    with pytest.raises(RunError, match="overflow"):
        Checkpoints(folder, [trainer], progress).save()
    assert contents(folder) == before


def test_long_metrics_are_streamed(folder):
    line = (folder / "metrics.jsonl").read_bytes().splitlines(keepends=True)[-1]
    (folder / "metrics.jsonl").write_bytes(line * 12_000 + b'{"steps": 1, "lag": "x"}\n{"steps"')
    settings = load_checkpoint("run").settings
    assert run(["report", str(STORED), "--output", "first.html"]) == 0  # This imports matplotlib.
    tracemalloc.start()
    assert run(["report", "run"]) == 0
    Logs(folder, settings, 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * len(line) * 12_000 < (folder / "metrics.jsonl").stat().st_size


def test_a_checkpoint_with_a_mutated_record_loads_or_is_refused(folder):
    """Its checksum is made right, as it would be in a file written by other code."""
    rng, refused = random.Random(0), 0
    path = STORED.parent / "hybrid.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        original = file.metadata()["pronk"]
    tensors = safetensors.torch.load_file(path)
    odd = [None, -1, 0, 3, 10**12, 1.5, math.nan, "", "box", "dict", [], [-1], [10**12], {}, True]
    for _ in range(400):
        parent = record = json.loads(original)
        key = rng.choice([*record, "spaces", "spaces"])
        while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.9:
            parent, key = (
                child,
                rng.choice(list(child) if isinstance(child, dict) else range(len(child))),
            )
        parent.pop(key) if rng.random() < 0.2 else parent.__setitem__(key, rng.choice(odd))
        text = json.dumps(record)
        metadata = {"pronk": text, "sha256": tensors_sha256(tensors, text)}
        safetensors.torch.save_file(tensors, "mutated", metadata)
        try:
            assert isinstance(load_policy("mutated"), Policy)
        except ConfigError:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize(
    ("observation", "settings", "said"),
    [
        (spaces.Box(0, 255, (1024, 1024, 3), np.uint8), {}, r"Lower \w*batch_steps"),
        (spaces.Discrete(10**6), {}, "Lower batch_steps"),
        (spaces.Discrete(10**9), {}, "digits of a MultiDiscrete"),
        (spaces.Box(0, 1, (4,)), dict(hidden="50k,50k"), "Lower hidden"),
        (spaces.Box(0, 1, (4,)), dict(batch_steps="64M"), "Lower batch_steps"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_setting_to_change(
    observation, settings, said, monkeypatch
):
    monkeypatch.setattr(memory, "free_memory", lambda: 8 * 10**9)
    both = Spaces(
        describe_space(observation, "observation"), describe_space(spaces.Discrete(2), "action")
    )
    resolved = resolve(Config(**settings), suitable_preset(both, atari=False))
    with pytest.raises(ConfigError, match=said), device_that_fits(resolved, both):
        pass
