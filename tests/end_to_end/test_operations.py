"""Stopping, killing, resuming and sharing a machine."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from pronk.launch import ConfigError, evaluate, train
from pronk.policy.checkpoint import checkpoint_paths, load_checkpoint
from running import Command, latest, marked_processes, pronk, read_metrics, summary, wait_for

ENDLESS = "--steps 1B --actors 2 --run-dir run"


def test_cartpole_is_learned_and_eval_agrees():
    pronk("train CartPole-v1 --steps 300k --stop-at-return 400 --max-lag 0 --run-dir run")
    result = summary()
    assert (result["stopped_by"], result["lag_max"]) == ("stop_at_return", 0)
    # A random policy gets 22. The best one may be weaker than those that made its episodes.
    assert evaluate("run", best=True)["mean_return"] > 100
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator("run").Reload().Scalars("recent_return")[-1]
    assert (logged.step, logged.value) == (result["steps"], pytest.approx(result["recent_return"]))
    assert result["steps_per_second"] > 0


def test_stop_and_resume_keep_everything():
    sizes = "--batch-steps 1024 --epochs 4"
    run = Command(f"train awkward_envs:Plain {ENDLESS} {sizes} --checkpoint-seconds 0.3")
    run.until_it_has_learned()
    run.until(lambda: len(checkpoint_paths(Path("run"))) >= 3, "three checkpoints")
    assert "in use" in pronk("resume run", status=2)
    assert "in use" in pronk("train CartPole-v1 --run-dir run", status=2)
    assert "pronk resume run" in run.stop(signal.SIGINT)
    assert not marked_processes()
    before, lines = load_checkpoint("run"), read_metrics(Path("run"))
    assert before.progress["steps"] == summary()["steps"]
    assert len(checkpoint_paths(Path("run"))) == 3
    assert "already holds a run" in pronk("train CartPole-v1 --run-dir run", status=2)

    total = before.progress["steps"] + 3 * 1024
    pronk(f"resume run --actors 1 --steps {total}")
    after = load_checkpoint("run")
    assert summary()["steps"] == total and summary()["seconds"] > before.progress["seconds"]
    assert summary()["recent_return"] > 8
    assert after.trainer["n/policy_head.bias"] == before.trainer["n/policy_head.bias"] + 3 * 16
    assert after.trainer["learning_rate"] == pytest.approx(1e-3 * 1024 / total)
    fading = sum(20 * left * 1024 < total for left in (3, 2, 1))  # They begin in the last 5%.
    assert after.model["inputs.0.normaliser.batches"] == total / 1024 - fading
    assert read_metrics(Path("run"))[: len(lines)] == lines

    warm = train("awkward_envs:Plain", init_from="run", steps=1024, run_dir="next")
    assert warm["steps"] == 1024 and warm["recent_return"] > 8


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_killed_and_stopped_processes_are_replaced(number):
    run = Command(f"train awkward_envs:OwnChildProcess {ENDLESS} --stall-seconds 4")
    run.until_it_trains()
    (fork_server,) = marked_processes("pronk-forks")
    assert any("libtorch" in mapped.path for mapped in fork_server.memory_maps())
    for name, how, said in [
        ("pronk-actor", signal.SIGKILL, r"Actor \d+ was killed by SIGKILL"),
        ("pronk-actor", signal.SIGSTOP, r"Actor \d+ made no progress"),
        ("pronk-pool", signal.SIGKILL, "local pool was killed by SIGKILL"),
    ]:
        victim = next(p for p in marked_processes(name) if p.parent().name() != name)
        family = [victim, *victim.children(recursive=True)]
        victim.send_signal(how)
        run.until_it_says(said)
        wait_for(
            lambda family=family: not set(family) & set(marked_processes()), "its children to end"
        )
        run.until_it_trains()
    run.stop(number)
    assert summary()["actor_restarts"] >= 2 and summary()["stopped_by"] == "signal"


@pytest.mark.slow
def test_after_sigkill_nothing_is_left_and_a_damaged_checkpoint_is_passed_over():
    run = Command(f"train awkward_envs:OwnChildProcess {ENDLESS} --checkpoint-seconds 0.01")
    run.until_it_trains()
    run.until(lambda: len(checkpoint_paths(Path("run"))) >= 3, "three checkpoints")
    run.kill()
    wait_for(lambda: not marked_processes(), "the actors and their children to end", seconds=20)
    newest, sound = checkpoint_paths(Path("run"))[:2]
    data = bytearray(newest.read_bytes())
    data[-5] ^= 1
    newest.write_bytes(data)
    steps = int(sound.stem.removeprefix("step-"))
    said = pronk(f"resume run --steps {steps + 2048}")
    assert f"{newest} is damaged" in said and summary()["steps"] == steps + 2048
    counts = [line["steps"] for line in read_metrics(Path("run"))]
    assert counts == sorted(counts)


@pytest.mark.slow
def test_a_failed_write_names_the_file_and_spoils_no_checkpoint():
    run = Command(f"train CartPole-v1 {ENDLESS} --checkpoint-seconds 0.2")
    run.until_it_trains()
    run.until_it_trains()
    # As on a full disk, a write now gets part of the way and fails. The logs are far smaller.
    psutil.Process(run.process.pid).rlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    said = run.finish(1)
    assert "Cannot write run/checkpoints/" in said and "Traceback" not in said
    assert load_checkpoint(checkpoint_paths(Path("run"))[0]).progress["steps"] > 0
    assert not list(Path("run/checkpoints").glob(".*"))


@pytest.mark.slow
def test_two_runs_share_nothing_and_follow_their_affinity():
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    runs = [Command("train awkward_envs:ImageAndVector --steps 1024", one_core) for _ in range(2)]
    for run in runs:
        run.finish()
    folders = list(Path("runs").iterdir())
    assert [summary(folder)["steps"] for folder in folders] == [1024, 1024]
    assert [(latest(f)["actors"], latest(f)["learner_threads"]) for f in folders] == [(1, 1)] * 2


@pytest.mark.slow
def test_far_too_many_actors_keep_lag_bounded_and_are_explained():
    result = train("CartPole-v1", actors=36, epochs=20, steps="30k", run_dir="run")
    assert result["lag_max"] <= 2
    assert latest()["hosts"]["local"]["parked_actors"] > 0


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_may_pass_a_lambda():
    Path("script.py").write_text(
        "import gymnasium as gym\n"
        "from pronk.launch import Config, train\n"
        "make = lambda: gym.make_vec('CartPole-v1', 8)\n"
        "stop = lambda metrics: 'eval_return' in metrics\n"
        "result = train(make, Config(steps='1B', eval_seconds=0.1), run_dir='run', callback=stop)\n"
        "print('ended by', result['stopped_by'])\n"
    )
    said = subprocess.check_output([sys.executable, "script.py"], text=True, timeout=200)
    assert said.count("ended by callback") == 1 and latest()["eval_return"] > 5
    assert "importable name" in pronk("resume run", status=2)


@pytest.mark.slow
def test_a_callback_stops_the_run_with_numpys_true_too():
    result = train("CartPole-v1", steps="1B", callback=lambda metrics: np.int64(1) > 0)
    assert result["stopped_by"] == "callback"


def test_a_failing_callback_still_leaves_a_checkpoint():
    def leave(metrics):
        if metrics["steps"]:
            sys.exit(3)

    with pytest.raises(SystemExit):
        train("awkward_envs:Plain", steps="1B", callback=leave, run_dir="run")
    assert load_checkpoint("run").progress["steps"] == summary()["steps"] > 0


@pytest.mark.slow
def test_settings_too_large_to_send_are_refused():
    with pytest.raises(ConfigError, match="a file's name in env_kwargs"):
        train(lambda prices: gym.make("CartPole-v1"), env_kwargs={"prices": [0.5] * 40_000})


def test_weights_and_biases_gets_the_metrics_offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    pronk("train awkward_envs:Plain --steps 2048 --wandb trial --run-dir run")
    assert b"recent_return" in next(Path("run").glob("wandb/offline-*/*.wandb")).read_bytes()
