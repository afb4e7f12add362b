"""Test hosts in network namespaces that reach each other and nothing else. It needs root."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from running import wait_for


def missing(*programs):
    """Why these tests cannot run here, or None."""
    if os.geteuid():
        return "network namespaces need root"
    absent = [name for name in ("ip", *programs) if not shutil.which(name)]
    return f"not installed: {', '.join(absent)}" if absent else None


class Network(contextlib.ExitStack):
    """Host n is node<n> at 10.77.0.<n + 1>. All hang on one bridge, in a namespace of its own."""

    def __init__(self, hosts, *, loopback_only=False):
        """With `loopback_only`, the hosts share one namespace that has no other interface."""
        super().__init__()
        self._tag = f"pronk{secrets.token_hex(3)}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        names = "".join(f"{self.address(n)} node{n}\n" for n in range(hosts))
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        if loopback_only:
            self._hosts = [self._namespace("hosts")] * hosts
            addresses = (f"address add {self.address(n)}/32 dev lo" for n in range(hosts))
            self._ip(self._hosts[0], *addresses)
            return
        self._switch = self._namespace("switch")
        self._ip(self._switch, "link add name hub up type bridge")
        self._hosts = [self._namespace(f"host{n}") for n in range(hosts)]
        for n, host in enumerate(self._hosts):
            self._ip(
                self._switch,
                f"link add port{n} up master hub type veth peer name eth0 netns {host}",
            )
            self._ip(host, f"address add {self.address(n)}/24 dev eth0", "link set eth0 up")

    def address(self, n):
        return f"10.77.0.{n + 1}"

    def on(self, n):
        """A prefix that runs a command on a host, with that host's name and the others' names."""
        script = f'hostname node{n}; mount --bind {self.folder}/hosts /etc/hosts; exec "$@"'
        return ["ip", "netns", "exec", self._hosts[n], "unshare", "--uts", "sh", "-c", script, "sh"]

    def impair(self, n, delay_ms, loss_percent=0):
        """Delay and drop host n's packets, in each direction."""
        self._ip(
            self._switch,
            f"link add name near{n} up type bridge",
            f"link set port{n} master near{n}",
            f"tuntap add a{n} mode tap",
            f"tuntap add b{n} mode tap",
            f"link set a{n} up master near{n}",
            f"link set b{n} up master hub",
        )
        inside, socket = ["ip", "netns", "exec", self._switch], self.folder / f"vde{n}"
        self._start([*inside, "vde_switch", "--hub", "--tap", f"a{n}", "--sock", socket])
        wait_for((socket / "ctl").exists, "the switch")
        faults = ["-d", str(delay_ms), "-l", str(loss_percent)]
        self._start([*inside, "wirefilter", "-v", f"{socket}:tap://b{n}", *faults])

    def connect(self, n, connected):
        """Packets to and from a host that is not connected vanish without a word."""
        master = subprocess.check_output(["ip", "-n", self._switch, "link"], text=True)
        bridge = f"near{n}" if f"near{n}" in master else "hub"
        self._ip(
            self._switch, f"link set port{n} " + (f"master {bridge}" if connected else "nomaster")
        )

    def _namespace(self, role):
        name = f"{self._tag}-{role}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.callback(self._remove, name)
        self._ip(name, "link set lo up")
        return name

    def _start(self, command):
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        self.enter_context(process)
        self.callback(process.kill)

    @staticmethod
    def _remove(name):
        """End whatever still runs in one of this network's own namespaces, and delete it."""
        for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), 9)
        subprocess.run(["ip", "netns", "delete", name], check=True)

    @staticmethod
    def _ip(namespace, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", namespace, *command.split()], check=True)
