"""A MultiDiscrete whose choices differ much in size, against each choice taken alone."""

import numpy as np
import torch
from gymnasium import spaces
from parts import Rig, filled_spaces_env
from pronk.policy.sampler import Sampler
from torch.testing import assert_close

COUNTS = [2, 700, 3, 40, 2, 33, 1]


def test_scores_and_choices_equal_those_of_each_choice_alone():
    env = filled_spaces_env(spaces.Box(0, 1, (2,)), spaces.MultiDiscrete(COUNTS))
    distribution, outputs = Rig(env).model.distribution, torch.randn(5, sum(COUNTS))
    each = [torch.distributions.Categorical(logits=x) for x in outputs.split(COUNTS, 1)]
    taken, best = (
        torch.stack(x, 1) for x in zip(*((x.sample(), x.mode) for x in each), strict=True)
    )
    log_probs, entropies = distribution.score(outputs, None, taken, None)
    assert_close(log_probs, sum(x.log_prob(a) for x, a in zip(each, taken.T, strict=True)))
    assert_close(entropies, sum(x.entropy() for x in each))
    assert_close(distribution.as_torch(outputs, None)[0].log_prob(taken), log_probs)
    assert distribution.most_likely(outputs, None).equal(best)
    assert np.array_equal(Sampler(distribution).choose(outputs.numpy(), None, 0.0)[0], best)
    assert sum(x[0].numel() for x in distribution.by_band(outputs, None)) < 1.1 * sum(COUNTS)
