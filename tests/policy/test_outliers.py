"""Statistics that shrug off a glitch, and follow what is real."""

import copy

import numpy as np
import pytest
import torch
from parts import Rig, in_one_process, saved
from pronk.launch import evaluate
from pronk.policy.normalisers import ObservationNormaliser, ValueHead
from pronk.policy.saved import Policy
from torch.testing import assert_close


def batches(count, scale=1.0):
    return torch.randn(count, 512, 3) * scale * torch.tensor([1.0, 0.01, 50.0])


def fed(stream):
    normaliser = ObservationNormaliser((3,), pixels=False)
    for batch in stream:
        normaliser.update(batch)
    return normaliser


@pytest.mark.parametrize("size", [1e4, -1e6, 1e20, 3e38])
@pytest.mark.parametrize(
    "where",
    [
        (0, 0),
        (0, slice(None, None, 33)),
        (3, slice(None, None, 9)),
        (9, slice(None)),
        (slice(None), 7),
    ],
    ids=[
        "the first sample",
        "the first batch",
        "every environment",
        "a whole batch",
        "every batch",
    ],
)
def test_a_glitch_leaves_the_observation_statistics_alone(size, where):
    stream = batches(30)
    clean = fed(stream)
    stream[where] = size
    found = fed(stream)
    assert_close(found.scale, clean.scale, rtol=0.05, atol=0)
    assert found(clean.origin + clean.mean).abs().max() < 0.05
    assert found.worst_outlier[:2].all() and not clean.worst_outlier.any()


@pytest.mark.parametrize("change", [lambda x: 1e4 * x, lambda x: x + 1e5])
def test_a_lasting_change_is_followed(change):
    later = change(batches(100))
    normaliser = fed([*batches(20), *later])
    inputs = normaliser(later[-1])
    assert inputs.abs().max() < 10 and 0.2 < inputs.square().mean().sqrt() < 1.5


@pytest.mark.parametrize("value", [1.0, 1e-3, 5e4])
def test_an_element_that_is_rarely_set_stands_out_even_after_a_glitch(value):
    stream = torch.zeros(200, 512, 3)
    stream[5, 0], stream[20::40, 3] = 1e9, value
    normaliser = fed(stream)
    assert (normaliser(torch.full((3,), value)) - normaliser(torch.zeros(3))).min() > 5


def test_a_huge_constant_gives_finite_statistics():
    normaliser = fed(torch.tensor([1.7e18, -1e30, 0]).expand(3, 512, 3))
    assert all(x.isfinite().all() for x in normaliser.state_dict().values())
    assert not normaliser.worst_outlier.any()


def test_value_statistics_ignore_a_batch_that_is_not_finite():
    head = ValueHead(5)
    head.update(*torch.tensor([3.0, 4.0, 3.0]))
    before = copy.deepcopy(head.state_dict())
    for bad in [torch.nan, 1, 0], [1, torch.inf, 0], [1e30, 1, 0], [1, 1, torch.nan]:
        head.update(*torch.tensor(bad))
    assert_close(head.state_dict(), before)


@pytest.mark.parametrize(
    "kind",
    [
        dict(offset=10**12, declared="float64"),
        dict(offset=10**9, declared="float32", real="float64"),
        dict(offset=2**62, declared="int64"),
        dict(offset=2**63 + 2, declared="uint64"),
        dict(offset=10**6, declared="float32"),
    ],
    ids=str,
)
def test_a_small_signal_on_a_large_offset_is_learned(kind):
    learner = in_one_process("hard_data:Side", steps=6144, env_kwargs=kind)
    assert evaluate(saved(learner), greedy=True)["mean_return"] == 10


@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_an_input_that_never_varied_does_not_move_the_policy(jitter):
    stream = batches(5)
    stream[..., 1] = 9.81 * (1 + jitter * torch.rand(5, 512))
    assert fed(stream)(torch.tensor([[0, 9.82, 0], [0, -1e9, 0]]))[:, 1].tolist() == [0, 0]
    policy = Policy(in_one_process("hard_data:Side", steps=2048).trainer.model)
    assert policy.value(np.array([1, 9.81])) == policy.value(np.array([1, 9.82]))


@pytest.mark.parametrize("wrong", [-1, 16])
def test_a_choice_outside_its_space_is_named_once(wrong, caplog):
    policy = Policy(Rig("FrozenLake-v1").model)
    policy.act_batch(np.arange(16))
    assert not caplog.messages
    policy.act(wrong), policy.act(wrong)
    assert caplog.messages == [
        "An observation is outside its space Discrete(16), so the policy cannot see it."
    ]


def test_rare_values_far_out_keep_their_order_and_move_apart():
    stream = batches(30)
    stream[:, 100:103, 1], stream[:, 200:203, 1] = 5, 10
    seen = fed(stream)(torch.tensor([[0, x, 0] for x in (0.02, 0.5, 5, 10, 1e30)]))[:, 1]
    assert (seen.diff() > 1).all() and seen[0] == pytest.approx(2, abs=0.2) and seen[-1] <= 25


@pytest.mark.slow
def test_a_rare_signal_is_learned():
    runs = (in_one_process("subtle_envs:RareOrders", steps="150k", seed=x) for x in range(3))
    assert np.median([x.progress.mean_return for x in runs]) > 1.4


def small_network():
    return torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU())


def normed_network():
    return torch.nn.Sequential(torch.nn.LayerNorm(3), torch.nn.Linear(3, 32), torch.nn.ReLU())


@pytest.mark.parametrize("fee", [1e-3, 1e4])
@pytest.mark.parametrize(
    ("asked", "change"),
    [
        ({}, 1e-5),
        (dict(lstm=True), 1e-5),
        (dict(network="test_outliers:small_network"), 1e-5),
        (dict(network="test_outliers:normed_network"), 0.3),
    ],
    ids=str,
)
def test_an_input_that_begins_to_vary_changes_nothing(fee, asked, change):
    model = in_one_process("subtle_envs:ShownFee", steps=4096, **asked).trainer.model
    normaliser, seen = model.leaves[0].normaliser, torch.rand(512, 3) * torch.tensor([1, 1, 0])
    raised = seen + torch.tensor([0, 0, fee])
    untouched = copy.deepcopy(model)
    untouched.leaves[0].normaliser.update(seen), normaliser.update(raised)
    assert normaliser(raised)[:, 2].min() > 0
    before, after = untouched.encode([seen]), model.encode([raised])
    assert all((x - y).norm() <= change * x.norm() for x, y in zip(before, after, strict=True))
