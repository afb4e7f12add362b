"""Simulators that dial in, that work in tensors, or that are slow to build."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from dialling import GREETING, Caller, free_port
from manual import EXAMPLES
from parts import in_one_process
from pronk.launch import ConfigError, train
from pronk.protocol.wire.keys import read_or_create_key
from running import Command, latest, marked_processes, pronk, summary


def compiled(name, *flags):
    subprocess.run(["cc", "-O1", *flags, "-o", name, EXAMPLES / "simulator.c", "-lm"], check=True)
    return [f"./{name}"]


def mean_of(command):
    return float(re.search(r"Mean return (\S+)", command.finish())[1])


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_the_c_simulator_trains_on_one_connection_is_served_and_links_the_export():
    port, program = free_port(), compiled("simulator")
    simulator = Command(str(port), program=program)
    said = pronk(f"train socket/127.0.0.1:{port} --steps 90k --stop-at-return 15 --run-dir run")
    assert "Waiting for a simulator" in said and summary()["mean_return"] > 14
    assert simulator.finish() and not summary()["actor_restarts"]
    server = Command(f"serve run --listen 127.0.0.1:{port} --greedy")
    served = mean_of(Command(f"{port} 100", program=program))
    server.stop(signal.SIGTERM)
    assert "void policy(const float observation" in pronk("export run --c policy.c")
    assert min(served, mean_of(Command("", program=compiled("own", "-DOWN_POLICY", "-I.")))) > 14


@pytest.mark.skipif(not shutil.which("node"), reason="it needs Node.js")
def test_the_javascript_scenes_join_and_widen_the_run():
    port = free_port()
    run = Command(f"train socket/127.0.0.1:{port} --steps 10M --stop-at-return 14 --run-dir run")
    Command(f"{port} 4", program=["node", EXAMPLES / "simulator.js"])
    run.until_it_says("Training")
    Command(f"{port} 100", program=["node", EXAMPLES / "simulator.js"])
    assert "The run widens to 104 environments" in run.finish()
    assert not summary()["bad_messages"]


def test_a_fault_ends_only_its_own_connection_and_a_short_visit_counts():
    port = free_port()
    run = Command(f"train socket/127.0.0.1:{port} --steps 10M --stall-seconds 3 --run-dir run")
    assert "malformed" in Caller(port, b"GET / HTTP/1.1\r\n").read()["error"]
    healthy = Caller(port).playing(masked=True)
    run.until_it_trains()
    other = GREETING | {"action_space": {"type": "Discrete", "n": 4}}
    assert "Discrete(4), not Discrete(3)" in Caller(port, other).play(masked=True)["error"]
    (wrong := Caller(port)).read()
    wrong.send({"observation": [1, 2]})
    assert "shape [2], and not [1]" in wrong.read()["error"]
    broken = Caller(port)
    while "error" not in (line := broken.read()):
        broken.send({"observation": [None], "reward": 0, "action_mask": [1, 1, 1]})
    assert "steps each held a null" in line["error"]
    (frozen := Caller(port)).read()
    assert "No line came within 3 s" in frozen.read()["error"]
    run.until(lambda: (latest().get("mean_return") or 0) > 4.5, "a good policy")
    healthy.hang_up()
    visitors = 0
    while latest()["episodes"] < healthy.episodes + 30:
        assert Caller(port).play(episodes=1, masked=True) is None
        visitors += 1
    assert "A simulator was sent away" in run.stop(signal.SIGTERM)
    assert summary()["episodes"] <= healthy.episodes + visitors and summary()["mean_return"] > 4
    assert not (healthy.illegal or summary()["actor_restarts"] or summary()["bad_messages"])


def test_check_sac_on_a_remote_pool_resume_and_eval():
    port, link = free_port(), f"127.0.0.1:{free_port()}"
    env = f"socket/127.0.0.1:{port}"
    checking = Command(f"check {env}")
    Caller(port).playing()
    assert "Ready to train." in checking.finish()
    read_or_create_key("key")
    flags = f"--algo sac --samples-per-step 8 --actors 0 --listen {link} --key-file key"
    run = Command(f"train {env} {flags} --steps 512 --run-dir run")
    Caller(port).play()  # With no local actors, the first connection only shows the spaces.
    pool = Command(f"actors {link} --key-file key")
    Caller(port).playing()
    assert run.finish() and pool.finish() and summary()["steps"] >= 512
    run = Command("resume run --steps 1024 --actors 1 --listen none")
    Caller(port).playing()
    assert run.finish() and summary()["steps"] >= 1024
    evaluating = Command("eval run --episodes 7 --json")
    Caller(port).play(episodes=3)
    Caller(port).playing()
    assert json.loads(evaluating.finish().splitlines()[-1])["episodes"] == 7


@pytest.mark.parametrize("more", [dict(eval_seconds=5), dict(deterministic=True), dict(seeds=2)])
def test_what_needs_a_second_copy_is_refused_before_any_wait(more):
    with pytest.raises(ConfigError, match="imulators that dial in"):
        train("socket/127.0.0.1:1", **more)


@pytest.mark.parametrize(
    "words", ["Once --envs 1", "OnceInTensors --actors 1 --envs 64 --env-device cuda:1"]
)
def test_an_environment_that_can_be_built_once_is_checked_and_trained_on(words, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    pronk(f"train built_once:{words} --steps 4096 --run-dir run --device cpu")
    assert summary()["steps"] >= 4096 and not summary()["actor_restarts"]
    assert Path("built").read_text() == ("'5'" if "cuda" in words else "''") + " closed"


def test_the_probe_is_replaced_like_any_actor_if_it_dies():
    run = Command("train awkward_envs:Plain --envs 1 --steps 10M --run-dir run")
    run.until_it_trains()
    (actor,) = marked_processes("pronk-actor")
    os.kill(actor.pid, signal.SIGKILL)
    run.until_it_says("was killed by SIGKILL. It is replaced")
    run.until_it_trains()
    run.stop(signal.SIGTERM)


def test_a_simulator_in_tensors_learns_and_its_info_is_logged():
    learner = in_one_process("built_once:Tensors", steps=15_000, log_info=["log.*"])
    assert learner.progress.mean_return > 8 and learner.take_averages()["info/log.miss"] > 0


def test_the_user_hears_why_the_very_first_simulator_was_sent_away():
    checking = Command(f"check socket/127.0.0.1:{(port := free_port())}")
    misspelled = GREETING | {"action_space": {"type": "discrete", "n": 3}}
    assert "named as in Gymnasium" in Caller(port, misspelled).read()["error"]
    checking.until_it_says("A simulator was sent away. The line is refused: Invalid value")
    Caller(port).playing()
    assert "Ready to train." in checking.finish()
