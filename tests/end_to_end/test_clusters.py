"""Real networks and real cluster engines, each inside namespaces with no way out."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from network import Network, missing
from running import Command, latest, marked_processes, summary, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]
BIN = Path(sys.executable).parent


def needs(*programs):
    reason = missing(*programs)
    return pytest.mark.skipif(bool(reason), reason=str(reason))


def working_hosts():
    return {name for name, host in latest()["hosts"].items() if host["steps_per_second"]}


def no_pool_is_left():
    return not any(marked_processes(f"pronk-{role}") for role in ("pool", "forks", "actor"))


@needs("vde_switch", "wirefilter")
def test_cartpole_is_learned_through_delay_loss_and_a_partition():
    with Network(3) as network:
        for n in 1, 2:
            network.impair(n, delay_ms=50, loss_percent=1)
        learner = Command(
            "train CartPole-v1 --actors 0 --listen 0.0.0.0:7700 --steps 1B --run-dir run",
            network.on(0),
        )
        pools = [Command(f"actors {learner.address()} --actors 1", network.on(n)) for n in (1, 2)]
        learner.until(lambda: working_hosts() == {"node1", "node2"}, "both hosts")
        network.connect(2, False)
        healed, steps = time.monotonic() + 30, latest()["steps"]
        learner.until_it_says("node2 has been silent")
        learner.until(lambda: time.monotonic() > healed, "30 s to pass")
        assert latest()["steps"] > steps
        network.connect(2, True)
        learner.until(lambda: working_hosts() == {"node1", "node2"}, "the host to rejoin")
        learner.stop(signal.SIGTERM)
        resumed = Command("resume run --stop-at-return 475", network.on(0))
        resumed.finish(seconds=400)
        assert summary()["recent_return"] >= 475
        for pool in pools:
            pool.kill()


@needs("sshd", "ssh", "ssh-keygen")
def test_pools_over_ssh(tmp_path, monkeypatch):
    for name in "host_key", "user_key":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    Path("/run/sshd").mkdir(exist_ok=True)
    Path("sshd_config").write_text(
        f"HostKey {tmp_path}/host_key\nAuthorizedKeysFile {tmp_path}/user_key.pub\nStrictModes no\n"
        f"PidFile none\nPermitRootLogin yes\n"
        f"SetEnv PRONK_TEST_MARK={os.environ['PRONK_TEST_MARK']}\n"
    )
    # ssh reads its settings from the real home folder, so a wrapper points it at the test's keys.
    Path("ssh").write_text(
        f"#!/bin/sh\nexec {shutil.which('ssh')} -F none -i {tmp_path}/user_key -o LogLevel=error "
        '-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@"\n'
    )
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Network(3) as network:
        train = "train awkward_envs:Plain --actors 0 --hosts node1,node2 --steps 1B --run-dir"
        said = Command(f"{train} refused", network.on(0)).finish(1)
        assert "Connection refused" in said and "No host's pool stays up" in said
        for n in 1, 2:
            Command(f"-D -e -f {tmp_path}/sshd_config", network.on(n), [shutil.which("sshd")])
        learner = Command(f"{train} run", network.on(0))
        learner.until(lambda: working_hosts() == {"node1", "node2"}, "both hosts")
        marked_processes("pronk-pool")[0].kill()
        learner.until(lambda: learner.output.count("joined with") == 3, "a new pool")
        learner.kill()
        wait_for(no_pool_is_left, "the pools to end", 30)


@needs()
def test_pools_follow_ray_nodes(monkeypatch):
    Path("ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray asks which cloud this is.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with Network(3, loopback_only=True) as network:

        def node(n, role):
            words = f"start --block {role} --node-ip-address {network.address(n)}"
            words += " --object-store-memory 80000000"
            started = Command(words, network.on(n), [BIN / "ray"])
            started.until_it_says("Ray runtime started")
            return started

        Command("get-auth-token --generate", network.on(0), [BIN / "ray"]).finish()
        monkeypatch.setenv("PYTHONUNBUFFERED", "1")
        monkeypatch.setenv("RAY_ADDRESS", head := f"{network.address(0)}:6379")
        node(0, f"--head --num-cpus 0 --include-dashboard false --temp-dir {network.folder}/ray")
        first = node(1, f"--address {head} --num-cpus 1")
        learner = Command(
            "train awkward_envs:Plain --actors 0 --cluster ray --steps 1B --run-dir run",
            network.on(0),
        )
        learner.until(lambda: working_hosts() == {"node1"}, "the first node")
        node(2, f"--address {head} --num-cpus 1")
        learner.until(lambda: working_hosts() == {"node1", "node2"}, "the new node")
        first.process.terminate()
        learner.until(lambda: set(latest()["hosts"]) == {"node2"}, "the first node to leave")
        learner.until_it_trains()
        learner.stop(signal.SIGTERM)
        wait_for(no_pool_is_left, "the pools to end", 30)


@needs("slurmctld", "slurmd", "sbatch", "munged")
def test_the_sbatch_example_requeues_and_resumes(monkeypatch):
    with Network(2) as network:
        state = network.folder
        state.chmod(0o755)
        (state / "munge.key").write_bytes(os.urandom(64))
        (state / "munge.key").chmod(0o600)
        (state / "slurm.conf").write_text(
            f"ClusterName=test\nSlurmctldHost=node0\nSlurmUser=root\n"
            f"AuthInfo=socket={state}/munge,cred_expire=10\nStateSaveLocation={state}/state\n"
            f"SlurmdSpoolDir={state}/spool-%n\nSlurmctldPidFile={state}/ctld.pid\n"
            f"SlurmdPidFile={state}/%n.pid\nProctrackType=proctrack/linuxproc\nMpiDefault=none\n"
            "TaskPlugin=task/none\nSlurmdParameters=config_overrides\nReturnToService=2\n"
            "SchedulerParameters=sched_interval=2\nMailProg=/bin/true\n"
            "NodeName=node[0-1] CPUs=2\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
        )
        (state / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        monkeypatch.setenv("SLURM_CONF", str(state / "slurm.conf"))
        monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        files = " ".join(f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "pid", "seed"))
        Command(f"--foreground --force --socket={state}/munge {files}", network.on(0), ["munged"])
        wait_for((state / "munge").exists, "munge")
        Command("-D", network.on(0), ["slurmctld"])
        daemons = [Command("-D", network.on(n), ["slurmd"]) for n in (0, 1)]

        def slurm(words):
            return subprocess.run([*network.on(0), *words.split()], capture_output=True, text=True)

        daemons[0].until(
            lambda: slurm("sinfo -hN -o %T").stdout.split() == ["idle"] * 2, "two nodes"
        )
        script = Path(__file__).parents[2] / "examples" / "train.sbatch"
        words = f"sbatch --parsable --gres=none {script} run awkward_envs:Plain --steps 1B"
        job = slurm(words).stdout.strip()
        wait_for(lambda: working_hosts() == {"local", "node1"}, "both nodes")
        slurm(f"scancel --batch --signal=USR1 {job}")
        wait_for(Path("run/summary.json").exists, "the save")
        steps = summary()["steps"]
        wait_for(
            lambda: latest()["steps"] > steps and "node1" in working_hosts(), "the resumed run", 300
        )
        assert "Resuming at" in Path(f"slurm-{job}.out").read_text()
        slurm(f"scancel --batch --signal=TERM {job}")
        wait_for(Path("run/summary.json").exists, "the save after SIGTERM")
        wait_for(no_pool_is_left, "the pools to end", 60)
