"""Set-ups with a known bottleneck: is the verdict right, and does its advice give what it says?

The quota set-up needs the right to make a control group. Arguments choose set-ups by name.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

from benchmarks.harness import machine, train, train_with_pool

WAITS = "awkward_envs:SlowButAlive --env-kwargs step_seconds=0.002"
SET_UPS = {
    "waiting simulator": (f"{WAITS} --actors 2", "simulator"),
    "computing simulator": ("tasks:Computes --actors 1", "simulator"),
    "full batch": (f"{WAITS.replace('0.002', '0.02')} --actors 48 --seconds 25", "simulator"),
    "inference": ("CartPole-v1 --lstm --actors 1 --envs-per-actor 1 --epochs 1", "inference"),
    "learner": ("CartPole-v1 --actors 1 --epochs 16", "learner"),
    "image learner": ("awkward_envs:ImageAndVector --actors 2 --epochs 8", "learner"),
    "no overlap": (f"{WAITS} --actors 16 --epochs 24 --max-lag 0", "max_lag"),
    "link": ("CartPole-v1 --hidden 256,256 --epochs 1 --learner-threads 1", "link"),
    "quota": ("tasks:Computes --actors 2", "quota"),
    "oversubscription": ("tasks:Computes --actors 36", "oversubscribed"),
}
SECONDS = ["--seconds", 11]


def narrow_link(address, bytes_per_second=500_000):
    """Relay connections to an address at a limited rate. Return the relay's own address."""
    server = socket.create_server(("127.0.0.1", 0))

    def pump(source, sink):
        with contextlib.suppress(OSError), source, sink:
            while data := source.recv(8192):
                time.sleep(len(data) / bytes_per_second)
                sink.sendall(data)

    def accept():
        while True:
            near, far = server.accept()[0], socket.socket()
            while far.connect_ex(("127.0.0.1", int(address.split(":")[1]))):
                time.sleep(0.1)
            for ends in (near, far), (far, near):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def quota(cores):
    """A prefix that runs a command in a new control group with this CPU quota."""
    root = Path("/sys/fs/cgroup")
    old = (root / "cpu").is_dir()
    group = (root / "cpu" if old else root) / f"pronk-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("cpu.cfs_quota_us" if old else "cpu.max")).write_text(str(int(cores * 100_000)))
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]
    finally:
        group.rmdir()


def before_and_after(name, words):
    if name == "link":
        before = train_with_pool(*words, actors=1, route=narrow_link)
        return before, train_with_pool(*words, actors=1)
    if name == "quota":
        with quota(0.75) as prefix:
            return train(*words, "--seconds", 18, prefix=prefix), train(*words)
    before = train(*words)
    change = {"actors": 2} if name == "oversubscription" else before["verdict"]["change"]
    flags = [word for key, value in change.items() for word in (f"--{key}", value)]
    return before, train(*words, *flags)


print(machine())
for name in sys.argv[1:] or SET_UPS:
    words, cause = SET_UPS[name]
    before, after = before_and_after(name, [*SECONDS, *words.split()])
    verdict, gain = before["verdict"], after["steps_per_second"] / before["steps_per_second"]
    right = cause in (verdict["cause"], *verdict["warnings"])
    promised = 1.0 if name == "oversubscription" else verdict["expected_gain"] or float("nan")
    print(
        f"{name}: {'right' if right else 'WRONG'}; promised {promised:.2f}x, got {gain:.2f}x "
        f"({gain / promised - 1:+.0%}) from {before['steps_per_second']:,.0f} steps/s",
        *(f"\n    {text}" for text in (verdict["text"], *verdict["warnings"].values())),
        flush=True,
    )
