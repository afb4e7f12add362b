"""`frame_stack` around a vector environment."""

import numpy as np
import pytest
from parts import Rig


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_stack_never_mixes_two_episodes(mode):
    group = Rig("knowing_envs:counters", rows=2, env_kwargs=dict(mode=mode), frame_stack=3).group
    assert group.masks.shape == (2, 2)  # The mask is not stacked.
    stacks, finals = [], []
    for _ in range(6):
        stacks.append(group.observations[1][1, :, 0].tolist())
        group.step(np.zeros((2, 1), int), np.zeros((2, 0)))
        finals += [group.finals[1][1][:, 0].tolist()] if group.finals else []
    spent_on_the_reset = [[11, 12, 13]] * (mode == "NextStep")
    first, second = ([[x, x, x], [x, x, x + 1], [x, x + 1, x + 2]] for x in (10, 20))
    assert stacks == (first + spent_on_the_reset + second)[:6]
    assert finals[0] == [11, 12, 13]
