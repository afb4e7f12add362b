"""The learner's loop, driven from recorded batches."""

import time

from parts import Recorded, Rig
from pronk.learner.learner import Learner
from pronk.learner.progress import Progress


def test_each_batch_makes_one_new_version():
    rig = Rig("CartPole-v1", steps=192)
    recorded = Recorded(rig, 3)
    learner = Learner([rig.trainer()], Progress(), recorded, recorded, time.monotonic())
    for _ in range(4):
        learner.step()
    assert list(recorded.published) == [0, 1, 2, 3] and len(set(recorded.published.values())) == 4
    assert (learner.progress.goal_reached(rig.settings), learner.take_averages()["lag"]) == (
        "steps",
        1,
    )
