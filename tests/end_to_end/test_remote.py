"""Pools that dial in over TCP, here on the loopback address."""

import os
import signal
import socket
import stat
from pathlib import Path

import msgpack
import msgspec
import numpy as np
import psutil
import pytest
import zmq
from guarded_envs import SECRET
from light_client import LightClient, serve_all
from parts import Rig
from pronk.launch import train
from pronk.learner.progress import Progress
from pronk.learner.server.server import Server
from pronk.policy.checkpoint import load_checkpoint
from pronk.protocol.wire import messages
from pronk.protocol.wire.addresses import Address
from pronk.protocol.wire.keys import Key, read_key, read_or_create_key
from pronk.protocol.wire.sockets import Listener, wait
from running import Command, latest, pronk, read_metrics, summary, wait_for

ALONE = "--actors 0 --key-file key --run-dir run"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_pools_join_early_and_late_and_outlive_a_killed_learner():
    read_or_create_key("key")
    address = f"localhost:{free_port()}"
    join = f"actors {address} --key-file key --actors 1 --allow awkward_envs --allow own_networks"
    early = Command(f"{join} --wait-seconds 200")
    early.until_it_says("Nothing is listening")
    learner = Command(
        f"train awkward_envs:Plain --network own_networks:Flat --listen {address} {ALONE} "
        "--steps 1B --checkpoint-seconds 0.5"
    )
    learner.until_it_says(
        f"pronk actors {address} --allow awkward_envs --allow own_networks --key-file key"
    )
    learner.until_it_trains()
    late = Command(join)
    learner.until(
        lambda: sum(h["steps_per_second"] > 0 for h in latest()["hosts"].values()) == 2, "both"
    )
    learner.until_it_has_learned()
    late.stop(signal.SIGTERM)
    learner.until_it_says("#2 was stopped")
    learner.kill()
    steps = load_checkpoint("run").progress["steps"] + 4096
    pronk(f"resume run --steps {steps}")
    assert summary()["steps"] == steps and summary()["recent_return"] > 8
    assert early.finish(0).count("Joined the learner") >= 2


def test_a_pool_gets_the_secrets_that_were_given_and_reads_its_own_variables():
    url = f"URL=db://me:{SECRET}@box/runs"
    learner = Command(
        f"train guarded_envs:Guarded --env-kwargs api_key={SECRET} --listen 127.0.0.1:0 {ALONE} "
        "--wrappers guarded_envs:Logged(url=env:URL) --steps 2048",
        ["env", url],
    )
    join = f"actors {learner.address()} --actors 1 --key-file key --allow guarded_envs"
    assert "the variable URL is not set" in pronk(join, status=2)
    assert SECRET not in Command(join, ["env", url]).finish() + learner.finish()
    assert summary()["steps"] == 2048


def test_a_remote_pool_acts_with_a_users_parts(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "examples"), os.pathsep)
    learner = Command(
        "train awkward_envs:HybridAction --memory own_memory:Averages --distribution squashed "
        "--algo own_algorithm:Curious --critic separate --frame-stack 2 --replay 1 --max-lag 0 "
        f"--no-normalise-observations --steps 2048 --listen 127.0.0.1:0 {ALONE}"
    )
    allowed = "awkward_envs,own_algorithm,own_memory"
    pronk(f"actors {learner.address()} --actors 1 --key-file key --allow {allowed}")
    learner.finish()
    assert summary()["steps"] == 2048
    # The learner's policy is the one that the pool acted with. A line without updates has no KL.
    assert max(line["lag_kl"] for line in read_metrics("run") if "lag_kl" in line) < 1e-4


def test_each_refusal_has_its_own_message(tmp_path):
    host = "[::1]" if has_ipv6() else "127.0.0.1"
    learner = Command(f"train awkward_envs:Plain --listen {host}:0 {ALONE}")
    address = learner.address()
    assert stat.S_IMODE(Path("key").stat().st_mode) == 0o600
    read_or_create_key("other")
    (tmp_path / "elsewhere").mkdir()
    source = (Path(__file__).parents[1] / "support/envs/awkward_envs.py").read_text()
    (tmp_path / "elsewhere/awkward_envs.py").write_text(
        source.replace("Discrete(3)\n", "Discrete(4)\n")
    )
    join = f"actors {address} --actors 1 --key-file"
    assert "refused this pool's key" in pronk(f"{join} other", status=2)
    assert "add --allow awkward_envs" in pronk(f"{join} key", status=2)
    assert "Cannot read the key file" in pronk(f"{join} missing", status=2)
    different = Command(f"{join} key --allow awkward_envs", ["env", "PYTHONPATH=elsewhere"])
    assert "action space is Discrete(4), not Discrete(3)" in different.finish(2)
    closed = f"actors 127.0.0.1:{free_port()} --key-file key --wait-seconds 1"
    assert "Nothing is listening" in pronk(closed, status=1)
    learner.stop(signal.SIGTERM)
    assert summary()["steps"] == 0


def test_a_pool_names_a_learner_of_another_protocol_version():
    server = Listener(1000)
    try:
        address = server.listen(Address("127.0.0.1", 0), read_or_create_key("key"))
        pool = Command(f"actors {address} --key-file key")
        peer, _ = pool.until(
            lambda: wait([server], 0.05)[0] and next(server.receive(), None), "Hello"
        )
        server.send(peer, [msgpack.packb({"protocol": 2, "release": "9.1.0"})])
        assert "learner runs pronk 9.1.0" in pool.finish(2)
    finally:
        server.close()


def test_knowing_the_learners_public_key_is_not_enough():
    key, server = read_or_create_key("key"), Listener(1000)
    address = server.listen(Address("127.0.0.1", 0), key)
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.linger, stranger.curve_serverkey = 0, key.pair("learner")[0]
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
            stranger.connect(f"tcp://{address}")
            stranger.send(b"hello")
            assert refusals.poll(30_000)
            stranger.disable_monitor()
    assert not list(server.receive())
    server.close()


def test_bad_messages_are_counted_and_change_nothing():
    learner = Command(f"train CartPole-v1 --listen 127.0.0.1:0 {ALONE} --steps 5120")
    client = LightClient(Address.parse(learner.address()), read_key("key"))
    client.answering = False
    spoilers = [
        lambda header, frames: frames.__setitem__(1, np.float32("nan").tobytes() + frames[1][4:]),
        lambda header, frames: frames.__setitem__(8, bytes(400_000)),
        lambda header, frames: frames.__setitem__(3, np.int32(7).tobytes() + frames[3][4:]),
        lambda header, frames: frames.extend([b""] * 2000),
        lambda header, frames: msgspec.structs.replace(header, version=10**9),
        lambda header, frames: msgspec.structs.replace(header, envs=-1),
    ]
    for spoil in spoilers:
        learner.until(lambda: client.serve() or client.credits, "a credit")
        header, frames = client.unroll(client.credits.pop(0))
        client.send(spoil(header, frames) or header, *frames)
    garbage = [
        b"",
        b"\xc1",
        msgpack.packb([1]),
        messages.encode(messages.Beat(), client.incarnation),
    ]
    for header in garbage:
        client.link.send([header])
    client.link.send([msgpack.packb({"protocol": 1})])
    client.answering = True
    learner.until(lambda: client.serve() or Path("run/summary.json").exists(), "the end")
    learner.finish()
    client.link.close()
    assert summary()["bad_messages"] == len(spoilers) + len(garbage) + 1
    assert all(tensor.isfinite().all() for tensor in load_checkpoint("run").model.values())


def test_an_unreadable_unroll_strands_no_credit():
    rig = Rig("CartPole-v1", max_lag=0)
    server, key = Server(rig.settings, rig.spaces, rig.device, Progress(), 1.0), Key("0" * 64)
    client = LightClient(server.listen(Address("127.0.0.1", 0), key), key)
    server.publish(0, lambda: b"weights")
    server.start()
    try:
        client.answering = False
        for spoil in (
            lambda header: b"\xc1",
            lambda header: messages.encode(
                msgspec.structs.replace(header, ticket=-1), client.incarnation
            ),
            lambda header: messages.encode(
                msgspec.structs.replace(header, actor=99), client.incarnation
            ),
        ):
            wait_for(lambda: client.serve() or client.credits, "a credit")
            header, frames = client.unroll(client.credits.pop(0))
            client.link.send([spoil(header), *frames])
        client.answering = True
        assert wait_for(lambda: client.serve() or server.take(0.01), "a batch")[0].steps == 64
        assert server.snapshot().counts["bad_messages"] == 3
    finally:
        client.link.close()
        server.close(finished=True)


@pytest.mark.parametrize(
    "count", [64, pytest.param(1024, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
def test_light_clients_are_served_fairly_in_flat_memory(count):
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(limit, 65536), limit))
    # On a slow machine the run would get as far as compiling, which takes 200 MB once.
    cheap = "--epochs 1 --hidden 8 --unroll-steps 16 --max-lag 2 --compile off"
    learner = Command(f"train CartPole-v1 --listen 127.0.0.1:0 {ALONE} --steps 1B {cheap}")
    address, key = Address.parse(learner.address()), read_key("key")
    clients = [LightClient(address, key) for _ in range(count)]

    def serve_until(answers):
        while min(client.answered for client in clients) < answers:
            assert learner.process.poll() is None, learner.output
            serve_all(clients)
        return np.array([c.answered for c in clients]), psutil.Process(
            learner.process.pid
        ).memory_info().rss

    learner.until(lambda: serve_all(clients) or latest()["steps"], "the first report")
    # Each connection's buffers fill once, by about 60 kB, in its first few hundred messages.
    counts, memory = serve_until(10 if count <= 256 else 30)
    later_counts, later_memory = serve_until(counts.min() + max(15, 10_240 // count))
    learner.stop(signal.SIGTERM)
    for client in clients:
        client.link.close()
    served = later_counts - counts
    assert served.min() >= 0.7 * served.max()
    assert later_memory < memory + 20e6 and summary()["lag_max"] <= 2


@pytest.mark.parametrize(
    "env", ["CartPole-v1", pytest.param("awkward_envs:NanReward", marks=pytest.mark.slow)]
)
def test_deterministic_weights_do_not_depend_on_the_actors(env):
    settings = dict(deterministic=True, steps=8192, lstm=env != "CartPole-v1")
    one = train(env, actors=1, run_dir="one", **settings)
    three = train(env, actors=3, run_dir="three", **settings)
    learner = Command(
        "train --config one/config.toml --listen 127.0.0.1:0 --key-file key --run-dir run"
    )
    pool = Command(f"actors {learner.address()} --actors 2 --key-file key --allow awkward_envs")
    learner.finish()
    pool.finish()
    assert one["weights_sha256"] == three["weights_sha256"] == summary()["weights_sha256"]
    assert one["mean_return"] == summary()["mean_return"]
    assert one["reproducible"] and one["lag_max"] == 1


@pytest.mark.slow
def test_a_crash_ends_reproducibility_and_says_so(capsys):
    result = train("awkward_envs:ExitsSometimes", deterministic=True, steps="40k", run_dir="run")
    assert result["steps"] >= 40_000 and not result["reproducible"]
    assert "no longer reproducible" in capsys.readouterr().err


@pytest.mark.slow
def test_a_host_that_keeps_refusing_soon_ends_only_a_run_that_never_had_another(monkeypatch):
    Path("ssh").write_text("#!/bin/sh\nwhile [ -e hold ]; do sleep 0.1; done\nexit 255\n")
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    train = "train awkward_envs:Plain --actors 0 --hosts down --listen 127.0.0.1:0 --steps 1B"
    assert "No host's pool stays up" in Command(f"{train} --run-dir alone").finish(1)
    Path("hold").touch()
    learner = Command(f"{train} --run-dir run")
    pool = Command(f"actors {learner.address()} --actors 1 --allow awkward_envs")
    learner.until_it_trains()
    pool.stop(signal.SIGTERM)
    Path("hold").unlink()
    learner.until(lambda: learner.output.count("The pool on down") > 5, "a sixth try")
    learner.stop(signal.SIGTERM)
