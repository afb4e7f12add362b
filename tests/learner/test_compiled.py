"""The compiled update. One test really compiles, and the others run the translation uncompiled."""

import json
import os
import shutil
import sys

import pytest
import torch
from parts import Rig
from pronk.launch.tuning.measure import measure_learner
from pronk.learner.device import library_cache
from pronk.learner.device.compiler import Compiler
from pronk.learner.device.graph import disagreement
from pronk.learner.device.library_cache import LIBRARY, LibraryCache
from pronk.learner.device.recording import record
from pronk.learner.device.translation import run_program
from pronk.learner.products import product
from running import Command, marked_processes, wait_for
from torch.testing import assert_close
from updates import state_of

SMALL = dict(unroll_steps=8, minibatch_steps=16, hidden=(16,), lstm_size=8)
SAC = dict(algo="sac", critic="separate", distribution="squashed", samples_per_step=1)
CASES = {
    "default": ("CartPole-v1", dict(entropy_weight=0.1, anneal_entropy=True)),
    "muon-masks": ("awkward_envs:MaskInInfo", dict(optimiser="muon", hidden=(16, 16), replay=1)),
    "lstm": ("Pendulum-v1", dict(lstm=True, wrappers="TimeLimit(max_episode_steps=5)")),
    "lstm-many-resets": ("Pendulum-v1", dict(lstm=True, wrappers="TimeLimit(max_episode_steps=2)")),
    "transformer": ("awkward_envs:HybridAction", dict(memory="transformer", schedule="kl")),
    "a2c": ("awkward_envs:ThreeRooms", dict(algo="a2c", optimiser="rmsprop")),
    "textbook": ("Pendulum-v1", dict(algo="textbook-ppo")),
    "sac": ("Pendulum-v1", SAC),
    "own-loss": ("CartPole-v1", dict(extra_loss="test_compiled:steady_loss")),
}
posix = pytest.mark.skipif(os.name != "posix", reason="it needs a POSIX system")


def steady_loss(minibatch):
    return minibatch.features.square().mean()


def drifting_loss(minibatch):
    drifting_loss.calls += 1
    return steady_loss(minibatch) / drifting_loss.calls


steady_loss.compilable, drifting_loss.calls = True, 0


def rig_for(name, **more):
    env, settings = CASES[name]
    epochs = {} if settings.get("algo") in ("a2c", "sac") else dict(epochs=2)
    return Rig(env, **SMALL | epochs | settings | more)


def translated(program):
    return torch.no_grad()(lambda inputs: run_program(json.loads(program), inputs))


def train_both_ways(rig, runner_for=translated, updates=5, between=lambda trainer: None):
    """Require the same training with and without the runners, and return the pieces."""
    (plain, first), (fast, second) = (rig.apart("cpu", autograd=False) for _ in range(2))
    second.compiled.active, before = True, state_of(first)
    for version in range(updates):
        data = rig.unroll()
        found, expected = (
            dict(zip(trainer.statistics, numbers, strict=True))
            for numbers, trainer in [(fast(data, version), second), (plain(data, version), first)]
        )
        assert_close(found, expected, rtol=1e-2, atol=1e-3)
        between(first), between(second)
        for piece in second.compiled.pieces.values():
            assert piece.recording.flaw is None
            if not (piece.runner or piece.given_up):
                piece.runner = runner_for(piece.recording.program)
    assert disagreement(before, state_of(first), state_of(second)) < 0.02
    assert first.optimiser._steps == second.optimiser._steps
    return [*second.compiled.pieces.values()]


@pytest.fixture(autouse=True)
def any_speed(monkeypatch):
    monkeypatch.setattr("pronk.learner.device.compiled._MOST_SLOWDOWN", float("inf"))


@pytest.mark.parametrize("name", CASES)
def test_the_recorded_programs_train_as_the_plain_update_does(name):
    pieces = train_both_ways(rig_for(name))
    assert "step" in {x.name for x in pieces} and all(x.in_use for x in pieces)


def test_large_products_are_translated_rightly():
    def work(x):
        return {"ours": product(x[0], x[1].T), "torch's": x[0] @ x[1], "narrow": x[0].T @ x[2]}

    expected, recording = record(
        work, inputs := [*map(torch.randn, [(4096, 64), (64, 64), (4096, 4)])]
    )
    found = translated(recording.program)([inputs[i] for i in recording.read] + recording.held)
    assert_close(found, [*expected.values()], rtol=1e-3, atol=1e-3)


def test_a_callbacks_overrides_reach_the_compiled_step():
    def override(trainer):
        if trainer.model.value_head.batches == 3:
            trainer.override({"learning_rate": 0.01, "entropy_weight": 5.0})

    assert all(x.in_use for x in train_both_ways(rig_for("default"), between=override))


@pytest.mark.parametrize("fault", ["weights", "results", "raises"])
def test_faulty_code_is_refused_and_does_no_harm(fault, caplog):
    def faulty(program):
        def run(inputs):
            before = [x.clone() for x in inputs]
            outputs = translated(program)(inputs)
            weights = [x for x, old in zip(inputs, before, strict=True) if not x.equal(old)][-1:]
            if fault == "raises":
                raise RuntimeError("an operator is missing")
            for tensor in outputs if fault == "results" else weights:
                tensor.add_(1)
            return outputs

        return run

    [piece] = train_both_ways(rig_for("a2c"), faulty, updates=6)
    assert piece.given_up and caplog.text.count("stays uncompiled") == 1


def test_a_number_that_python_changes_is_noticed_even_in_a_part_that_denies_it(caplog):
    rig = rig_for("default", extra_loss="test_compiled:drifting_loss")
    update, trainer = rig.apart("cpu")
    trainer.compiled.active = True
    for version in range(3):
        update(rig.unroll(), version)
        for piece in trainer.compiled.pieces.values():
            piece.runner = piece.runner or translated(piece.recording.program)
    assert {x.name for x in trainer.compiled.pieces.values() if not x.in_use} == {"step"}
    assert "does not make the same operations" in caplog.text


@pytest.mark.parametrize(
    ("work", "flaw"),
    [
        (lambda x: x * x.sum().item(), "reads a tensor's content"),
        (lambda x: x[x > 0], "reads a tensor's content"),
        (lambda x: x + torch.randn(3), "random"),
        (lambda x: x.add_(1), "in place"),
        (lambda x: x.to_sparse().to_dense(), "special kind"),
    ],
)
def test_work_that_no_program_can_stand_for_has_a_flaw(work, flaw):
    assert flaw in record(lambda x: {"": work(x[0])}, [torch.ones(3)])[1].flaw


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        (dict(deterministic=True), "deterministic"),
        (dict(compile="off"), "off"),
        (dict(extra_loss="test_compiled:drifting_loss"), "does not set compilable"),
        (dict(network="own_networks:Flat"), "does not set compilable"),
        (dict(extra_loss="test_compiled:steady_loss"), None),
    ],
)
def test_which_runs_may_compile(settings, why):
    found = rig_for("default", **settings).trainer().why_not_compiled()
    assert why in found if why else found is None


def served(**settings):
    """A compiler that serves a trainer, and what makes two updates with that."""
    rig = rig_for("a2c", **settings)
    (update, trainer), compiler = rig.apart("cpu"), Compiler(rig.settings)
    compiler.serve(trainer)

    def two_updates():
        assert all(update(rig.unroll(), version).isfinite().all() for version in range(2))
        compiler.poll()

    return compiler, trainer.compiled, two_updates


def test_only_a_run_with_long_to_go_records_and_it_says_that_the_compiler_is_missing(
    monkeypatch, caplog
):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for seconds, fraction_done, long in (10, 0.001, False), (60, 0.5, False), (20, 0.1, True):
        compiler, compiled, two_updates = served()
        compiler.spent(0.0, 0.0), compiler.spent(seconds, fraction_done)
        two_updates(), two_updates()
        assert bool(compiled.pieces) == long
    assert caplog.text.count("no-such-compiler is not installed") == 1
    assert not LibraryCache().folder.exists()


def test_one_process_compiles_for_all_runs_and_ends_with_its_own(monkeypatch):
    monkeypatch.setenv("CXX", sys.executable)
    (first, _, update_first), (second, _, update_second) = (served(compile="first") for _ in "ab")
    update_first(), update_second()
    try:
        assert first._build and not second._build
    finally:
        first.close(), second.close()
    wait_for(lambda: not marked_processes(), "the compiler to end")
    assert not any(LibraryCache().folder.glob("draft-*"))


def test_a_build_that_dies_is_reported_and_training_goes_on(monkeypatch, caplog):
    monkeypatch.setenv("CXX", sys.executable)
    compiler, compiled, two_updates = served(compile="first")
    two_updates()
    compiler._build.child.kill()
    compiler.wait()
    two_updates()
    assert all(x.given_up for x in compiled.pieces.values()) and "compiling failed" in caplog.text


def added(cache, program, size=10):
    cache.create()
    (files := cache.new_draft()).joinpath(LIBRARY).write_bytes(bytes(size))
    cache.add(files, entry := cache.entry("family", program))
    return entry


def test_a_short_run_with_another_seed_and_rate_uses_the_cache_and_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(
        "pronk.learner.device.compiler.load_library", lambda path: translated(path.read_text())
    )
    compiler, compiled, two_updates = served(compile="first")
    two_updates()
    [(piece, entry)], cache = compiler._entries.items(), LibraryCache()
    cache.create()
    (files := cache.new_draft()).joinpath(LIBRARY).write_text(piece.recording.program)
    cache.add(files, entry)
    for changed, fits in (dict(seed=1, learning_rate=0.01), True), (dict(gamma=0.5), False):
        _, compiled, two_updates = served(**changed)
        two_updates(), two_updates()
        assert [x.in_use for x in compiled.pieces.values()] == [fits]
    for mode, used in ("auto", [True]), ("off", []):  # pronk tune times what a run would use.
        measure_learner(trainer := rig_for("a2c", compile=mode).apart("cpu")[1], seconds=0)
        assert [x.in_use for x in trainer.compiled.pieces.values()] == used


@pytest.mark.parametrize("file", [LIBRARY, "sha256"])
def test_a_torn_entry_is_removed_and_never_loaded(file):
    entry = added(cache := LibraryCache(), "program")
    assert cache.library(entry) == entry / LIBRARY and cache.has_any("family")
    (entry / file).write_bytes(bytes(5))
    assert cache.library(entry) is None and not cache.has_any("family")


def test_the_cache_drops_what_has_been_idle_longest(monkeypatch):
    monkeypatch.setattr(library_cache, "MOST_BYTES", 2500)
    used, idle = (added(cache := LibraryCache(), name, 1000) for name in "ab")
    abandoned, busy = cache.new_draft(), cache.new_draft()
    for age, folder in enumerate([abandoned, used, idle]):
        os.utime(folder, (age, age))
    cache.library(used)
    new = added(cache, "c", 1000)
    assert {*cache.folder.iterdir()} == {used, new, busy}


@posix
def test_a_cache_that_others_can_write_to_is_not_used():
    entry = added(cache := LibraryCache(), "program")
    assert cache.folder.stat().st_mode & 0o777 == 0o700
    cache.folder.chmod(0o777)
    assert cache.library(entry) is None
    with pytest.raises(PermissionError, match="others can write"):
        cache.create()


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
@pytest.mark.timeout(1200)
def test_a_run_really_compiles_its_step_and_takes_it_from_the_cache(monkeypatch):
    monkeypatch.setenv("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")  # It compiles sooner.
    small = "--algo a2c --hidden 16 --critic shared --unroll-steps 2 --batch-steps 32 --actors 1"
    words = f"train CartPole-v1 {small} --steps 256 --device cpu --compile first --run-dir run"
    said = Command(words).finish(seconds=1000)
    assert said.count("being compiled") == 1 and "now runs compiled code" in said
    assert [(x / LIBRARY).exists() for x in LibraryCache().folder.glob("*-*")] == [True]
