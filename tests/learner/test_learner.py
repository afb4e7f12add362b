"""The learner's loop, driven from recorded batches."""

import time

from parts import Rig
from pronk.learner.data.batch import Delivery
from pronk.learner.learner import Learner
from pronk.learner.progress import Progress


class Recorded:
    """A source of batches and a sink for weights."""

    def __init__(self, rig, count):
        self.stager, self.published = rig.stager, {}
        self.unrolls = [rig.unroll() for _ in range(count)]

    def take(self, timeout_seconds):
        index = len(self.published) - 1
        return self.stager.stage([Delivery(self.unrolls.pop(), 0)], index) if self.unrolls else None

    def publish(self, version, block):
        self.published[version] = block()


def test_each_batch_makes_one_new_version():
    rig = Rig("CartPole-v1", steps=192)
    recorded = Recorded(rig, 3)
    learner = Learner(rig.trainer(), Progress(), recorded, recorded, time.monotonic())
    for _ in range(4):
        learner.step()
    assert list(recorded.published) == [0, 1, 2, 3] and len(set(recorded.published.values())) == 4
    assert (learner.goal_reached(), learner.take_averages()["lag"]) == ("steps", 1)
