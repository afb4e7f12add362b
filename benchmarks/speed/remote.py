"""What distance costs a simulator that mostly waits, and Pong's traffic. Run it as root.

Its optional argument is a trained Pong run of the atari-fast preset.
"""

import sys

from network import Network, missing

from benchmarks.harness import machine, train_with_pool

WAITING = "awkward_envs:SlowButAlive --env-kwargs step_seconds=0.005 --seconds 20"

if reason := missing("vde_switch", "wirefilter"):
    sys.exit(f"{reason}. Run it as root, with Debian's iproute2, vde-switch and vde-wirefilter.")
print(machine())
for actors in 8, 16:
    near = train_with_pool(*WAITING.split(), actors=actors)["steps_per_second"]
    with Network(2) as network:
        network.impair(1, delay_ms=25)
        hosts = dict(prefix=network.on(0), pool_prefix=network.on(1))
        far = train_with_pool(*WAITING.split(), actors=actors, **hosts)["steps_per_second"]
    print(f"{actors} actors: loopback {near:,.0f} steps/s, 50 ms round trip {far / near:.0%}")

if len(sys.argv) > 1:
    words = "PongNoFrameskip-v4 --preset atari-fast --seconds 25 --learning-rate 1e-6 --init-from"
    (host,) = train_with_pool(*words.split(), sys.argv[1], actors=1)["metrics"][-1][
        "hosts"
    ].values()
    up, down = (
        host[f"bytes_{way}_per_second"] / host["steps_per_second"] for way in ("up", "down")
    )
    print(f"Pong with a trained policy: {up:.0f} bytes a step up, {down:.0f} down to each host")
