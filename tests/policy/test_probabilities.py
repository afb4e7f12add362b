"""`Policy.probabilities`."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from knowing_envs import Sampled, box
from parts import Rig
from pronk.policy.saved import Policy
from pronk.system.errors import ConfigError


def test_each_choice_has_its_own_probabilities():
    action = spaces.Dict(aim=box(1), gears=spaces.MultiDiscrete([2, 3]), mode=spaces.Discrete(2))
    model = Rig(lambda: Sampled(box(1), action)).model.requires_grad_(False)
    model.policy_head.weight.zero_()
    model.policy_head.bias.copy_(torch.tensor([1, 3, 1, 1, 2, 9, 1, 1]).log())
    found = Policy(model).probabilities([0])
    assert found["aim"] is None and found["mode"] == pytest.approx([0.9, 0.1])
    assert found["gears"] == pytest.approx(np.array([[0.25, 0.75, 0], [0.25, 0.25, 0.5]]))
    masked = Policy(model).probabilities([0], mask=[1, 1, 0, 1, 1, 1, 1])
    assert masked["gears"][1] == pytest.approx([0, 1 / 3, 2 / 3])


def test_they_follow_the_memory_and_leave_it_alone():
    policy = Policy(Rig(lambda: Sampled(box(1)), memory="gru").with_opinions().model)
    first = policy.probabilities([1])
    assert (policy.probabilities([1]) == first).all()
    assert policy.act([1], greedy=True) == first.argmax()
    assert (policy.probabilities([1]) != first).any()


def test_a_continuous_action_has_none():
    with pytest.raises(ConfigError, match="no discrete options"):
        Policy(Rig("Pendulum-v1").model).probabilities([0, 0, 0])
