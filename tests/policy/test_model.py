import numpy as np
import pytest
import torch
from gymnasium import spaces
from parts import Rig, filled_spaces_env
from pronk.actors.envs.describe import describe_space
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch import ConfigError
from pronk.policy import Policy
from pronk.policy.distribution import Gaussian
from pronk.policy.networks.recurrent import Lstm
from pronk.policy.sampler import Sampler
from pronk.policy.squashed import Squashed
from pronk.policy.weights import WeightsLayout, in_whole_steps
from pronk.protocol.spaces.masks import flat_mask
from pronk.protocol.spaces.spaces import Spaces
from torch.testing import assert_close

MIXED = spaces.Dict(
    grid=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
    inner=spaces.Tuple([spaces.Box(-3, np.inf, (2, 1), np.float64), spaces.Discrete(3, start=7)]),
    switches=spaces.MultiBinary((2, 2)),
    whole=spaces.Box(-2, 9, (), np.int16),
)


def picture(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


def spaces_of(action, masked=False):
    described = describe_space(action, "action")
    return Spaces(described, described, masked)


@pytest.mark.parametrize(
    ("observation", "network"),
    [
        (MIXED, "auto"),
        (spaces.Discrete(5, start=-2), "auto"),
        (picture(3, 40, 50), "nature-cnn"),
        (picture(7, 7, 3), "auto"),
        (picture(6, 7, 2), "board-cnn"),
        (picture(210, 160, 3), "small-cnn"),
        (picture(20, 33), "impala-resnet"),
        (picture(50, 70), "pooled-resnet"),
        (picture(37, 230, 3), "pooled-cnn"),
        (picture(9, 9, 3), "pooled-cnn"),
        (picture(2, 16, 16, 3), "auto"),
        (picture(1, 9, 9, dtype=np.float32), "auto"),
        (picture(8, 8, 3), "mlp"),
        (MIXED, "own_networks:Flat"),
        (picture(12, 12, 3), "own_networks:with_batch_norm"),
    ],
    ids=str,
)
def test_any_space_and_network_can_act_and_be_trained(observation, network):
    rig = Rig(filled_spaces_env(observation, MIXED), 2, 8, network=network)
    before = [p.clone() for p in rig.model.encoder.parameters()]
    assert rig.trainer().update(rig.batch(), 0).isfinite().all()
    assert not torch.equal(before[0], next(rig.model.encoder.parameters()))
    assert MIXED.contains(Policy(rig.model).act(observation.sample()))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4, 84, 84), (1, 2)),
        ((84, 84, 4), (0, 1)),
        ((4, 20, 20, 3), (1, 2)),
        ((3, 4), None),
        ((128,), None),
    ],
)
def test_images_are_told_by_their_shape(shape, axes):
    assert describe_space(picture(*shape), "observation").image_axes == axes


@pytest.mark.parametrize("space", [spaces.Space(), spaces.OneOf([spaces.Discrete(2)])])
def test_other_spaces_are_refused_by_name(space):
    with pytest.raises(ConfigError, match=rf"space\['part'\] is {type(space).__name__}"):
        describe_space(spaces.Dict(part=space), "observation")


def test_scores_and_samples_follow_torchs_distributions():
    action = spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(-1, 1, (2,))])
    distribution, count = (
        Gaussian(spaces_of(action, masked=True), resolve(Config(initial_std=0.5), "discrete")),
        20_000,
    )
    outputs = torch.tensor([1.0, 0.0, 2.0, -1.0, 0.5, 0.3, -4.0]).expand(count, -1)
    masks = torch.tensor([1, 1, 0, 1, 1]).expand(count, -1)
    sampler = Sampler(distribution)
    drawn = sampler.choose(
        outputs.numpy(), masks.numpy(), sampler.noise(np.random.default_rng(0), count)
    )
    discrete, continuous = map(torch.from_numpy, drawn)
    first = torch.distributions.Categorical(logits=outputs[0, :2])
    second = torch.distributions.Categorical(logits=outputs[0, 3:5])
    normal = torch.distributions.Normal(outputs[0, 5:], 0.5)
    log_probs, entropies = distribution.score(outputs, masks, discrete, continuous)
    expected = first.log_prob(discrete[:, 0]) + second.log_prob(discrete[:, 1])
    assert_close(log_probs, expected + normal.log_prob(continuous).sum(1))
    assert_close(entropies[0], first.entropy() + second.entropy() + normal.entropy().sum())
    assert_close(
        discrete.float().mean(0), torch.stack([first.probs[1], second.probs[1]]), atol=0.01, rtol=0
    )
    assert_close(continuous.std(0), normal.stddev, atol=0.01, rtol=0)


def test_held_noise_has_the_stated_lengths_and_leaves_each_steps_distribution_alone():
    action = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
    distribution = Squashed(spaces_of(action), resolve(Config(initial_std=0.5), "discrete"))
    sampler, rng = Sampler(distribution), np.random.default_rng(0)
    fresh = sampler.noise(rng, 20, 20_000)
    held = sampler.held(fresh, rng)
    assert np.array_equal(held[..., :2], fresh[..., :2])
    lengths = np.bincount((held[..., 2] == held[0, :, 2]).sum(0))[1:]
    chances = np.array([1 / n**2 for n in range(1, 17)])
    assert lengths / lengths.sum() == pytest.approx(chances / chances.sum(), abs=0.01)
    outputs = np.tile(np.float32([0, 0, 0.3, 0]), (20_000, 1))
    unsquashed = np.arctanh(sampler.choose(outputs, None, held[-1])[1])
    assert (unsquashed.mean(), unsquashed.std()) == pytest.approx((0.3, 0.5), abs=0.015)


def test_masks_come_flat_or_in_the_actions_own_shape():
    multi = spaces_of(spaces.MultiDiscrete([2, 3]))
    for mask in [1, 0, 0, 1, 1], (np.array([1, 0]), np.array([0, 1, 1])):
        assert flat_mask(mask, multi).tolist() == [1, 0, 0, 1, 1]
    tree = spaces_of(spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Discrete(2)))
    assert flat_mask({"c": [0, 1]}, tree).tolist() == [1, 1, 0, 1]
    with pytest.raises(ConfigError, match="has 2 entries"):
        flat_mask([1, 0], multi)


def test_the_fused_memory_equals_stepping_it_in_values_and_gradients():
    memory, x, state = (
        Lstm(3, resolve(Config(lstm_size=4), "discrete")),
        torch.randn(5, 11, 3, requires_grad=True),
        torch.randn(5, 8),
    )
    resets = torch.rand(5, 11) < 0.3
    resets[0], resets[1] = False, True
    fused = memory.unroll(x, state, resets)
    stepped = []
    for t in range(11):
        hidden, state = memory.step(x[:, t], state)
        stepped.append(hidden)
        state = state * ~resets[:, t, None]
    outputs = fused, torch.stack(stepped, 1)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in outputs))


@pytest.mark.parametrize("narrow", [False, True])
def test_published_weights_reproduce_the_policy(narrow):
    learner = Rig("awkward_envs:ImageAndVector", lstm=True).with_opinions()
    actor = Rig("awkward_envs:ImageAndVector", lstm=True, seed=1)
    block = WeightsLayout(learner.model, narrow=narrow).pack().numpy()
    WeightsLayout(actor.model, narrow=narrow).unpack(block)
    seen = learner.model.arrange([torch.from_numpy(x) for x in learner.group.observations])
    outputs = [rig.model.act(seen, torch.zeros(4, 131))[0] for rig in (learner, actor)]
    assert_close(*outputs, atol=0.02 * narrow, rtol=0)


def test_a_dense_layer_travels_in_a_byte_a_weight_and_int8_actors_lose_nothing_by_it():
    learner, actor = (Rig("PongNoFrameskip-v4", preset="atari-large", seed=n).model for n in (0, 1))
    block = WeightsLayout(learner, narrow=True).pack().numpy()
    WeightsLayout(actor, narrow=True).unpack(block)
    assert len(block) < 1.25 * sum(p.numel() for p in learner.parameters())
    sent, received = (model.encoder.cnns[0][-2].weight.detach() for model in (learner, actor))
    assert ((sent - received).abs().amax(1) <= sent.abs().amax(1) / 125).all()
    assert_close(in_whole_steps(received), in_whole_steps(sent))


def test_a_policy_trained_with_masks_refuses_to_act_without_one():
    policy = Policy(Rig("awkward_envs:MaskInInfo").model)
    observation = policy._model.spaces.observation
    with pytest.raises(ConfigError, match="Pass mask="):
        policy.act(np.zeros(observation.shape))


def test_a_network_with_raw_pixels_gets_them_in_0_to_1_and_the_rest_standardised():
    rig, seen = Rig("awkward_envs:ImageAndVector", network="own_networks:Raw"), []
    rig.trainer().update(rig.batch(), 0)
    rig.model.encoder.module.register_forward_hook(lambda _, __, x: seen.append(x))
    rig.unroll()
    rig.trainer().update(rig.batch(), 1)
    pixels, numbers = torch.cat(seen).T
    assert set(pixels.tolist()) == {0, 1} and numbers.max() > 1.5
