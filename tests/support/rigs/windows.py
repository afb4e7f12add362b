"""Made-up timer readings."""

from pronk.launch.monitoring.window import Sample, Window
from pronk.learner.server.server import HostView
from pronk.protocol.wire.messages import Status

SECONDS = 10


def host(name="local", actors=2, wanted=None, cores=8, steps=10_000, **amounts):
    """A host whose actors waited whenever `amounts` gives them nothing else to do."""
    working = amounts.get("env", 0) + amounts.get("inference", 0)
    totals = dict(steps=steps, delivered_steps=steps, wait=actors * SECONDS - working, cpu=working)
    return HostView(
        name,
        name,
        name == "local",
        False,
        cores,
        wanted or actors,
        actors,
        actors,
        4,
        Status(),
        totals | amounts,
    )


def window_of(hosts, update, busy=0):
    steps = sum(h.totals["steps"] - h.totals.get("dropped_steps", 0) for h in hosts)
    learner = dict(
        update=update, wait=SECONDS - update, cpu=update, steps=steps, batches=20, queued=0
    ) | {"busy": busy}
    return Window(Sample(0, dict.fromkeys(learner, 0), []), Sample(SECONDS, learner, hosts))
