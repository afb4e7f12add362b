import pytest
import torch
from pronk.learner.algorithms.maths.vtrace import vtrace
from torch.testing import assert_close

GAMMA, LAMBDA = 0.9, 0.8


def sample(rows=3, length=9, lag=1.0):
    inputs = {name: torch.randn(rows, length) for name in ("rewards", "values", "next_values")}
    return inputs | {
        "ends": torch.rand(rows, length) < 0.25,
        "log_ratios": lag * torch.randn(rows, length),
    }


@pytest.mark.parametrize(("rows", "length"), [(3, 9), (1, 6), (2, 1)])
@pytest.mark.parametrize("gae_lambda", [LAMBDA, 1.0])
def test_targets_equal_the_papers_written_out_sum(rows, length, gae_lambda):
    x = sample(rows, length)
    rho = x["log_ratios"].exp().clamp(max=1)
    deltas = x["rewards"] + GAMMA * x["next_values"] - x["values"]
    expected = x["values"].clone()
    for row in range(rows):
        for s in range(length):
            for t in range(s, length):
                traces = (gae_lambda * rho[row, s:t]).prod()
                expected[row, s] += GAMMA ** (t - s) * traces * rho[row, t] * deltas[row, t]
                if x["ends"][row, t]:
                    break
    assert_close(vtrace(**x, gamma=GAMMA, gae_lambda=gae_lambda)[1], expected)


def test_on_policy_it_is_gae():
    x = sample(lag=0.0)
    expected, tail = torch.zeros(3, 9), torch.zeros(3)
    for t in reversed(range(9)):
        delta = x["rewards"][:, t] + GAMMA * x["next_values"][:, t] - x["values"][:, t]
        expected[:, t] = tail = delta + GAMMA * LAMBDA * tail * ~x["ends"][:, t]
    advantages, targets = vtrace(**x, gamma=GAMMA, gae_lambda=LAMBDA)
    assert_close(advantages, expected)
    assert_close(targets, x["values"] + expected)


def test_nothing_leaks_across_an_episodes_end():
    first, second = sample(), sample()
    first["ends"][:, 4] = True
    spliced = {name: torch.cat([first[name][:, :5], second[name][:, 5:]], 1) for name in first}
    results = [vtrace(**x, gamma=GAMMA, gae_lambda=LAMBDA) for x in (first, spliced)]
    for one, other in zip(*results, strict=True):
        assert torch.equal(one[:, :5], other[:, :5])
        assert not torch.equal(one[:, 5:], other[:, 5:])


def test_a_shape_that_would_broadcast_is_refused():
    with pytest.raises(ValueError, match="one shape"):
        vtrace(**sample() | {"rewards": torch.zeros(3, 1)}, gamma=GAMMA, gae_lambda=LAMBDA)
