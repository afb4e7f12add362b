import copy

import pytest
import torch
from parts import Rig
from pronk.learner.optim.muon import orthogonalised
from pronk.learner.optim.optimiser import Optimiser
from torch.testing import assert_close


def test_adam_matches_torchs_with_clipping_and_skips_a_nan():
    ours = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    adam, reference = (
        Optimiser(dict(ours.named_parameters()), 0.01, 0.5),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    for scale in 1, 1e-3, 10:
        x = torch.randn(5, 3, 4, 4)
        adam.step(ours(x).square().mean() * scale)
        adam.step(ours(x).sum() * torch.nan)
        reference.zero_grad()
        (theirs(x).square().mean() * scale).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(16, 256), (64, 20), (32, 32)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    for scale in 1e-6, 1e3:
        levelled = u.T @ orthogonalised(scale * u * torch.logspace(0, -2, len(v)) @ v) @ v.T
        assert_close(levelled, levelled.diagonal().diag(), atol=0.02, rtol=0)
        assert levelled.diagonal().min() > 0.65 and levelled.max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()


def test_muon_descends_by_its_stated_size_and_skips_a_nan():
    layer = torch.nn.Conv2d(8, 16, 2).to(memory_format=torch.channels_last)
    optimiser, before = (
        Optimiser(dict(layer.named_parameters()), 0.01, 1.0, muon=True),
        layer.weight.detach().clone(),
    )
    optimiser.step(layer.weight.sum() * torch.nan)
    assert torch.equal(layer.weight, before)
    gradient = torch.randn_like(before)
    optimiser.step((layer.weight * gradient).sum())
    u, _, v = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    exact = -0.01 * 0.6 * 32**0.5 * u @ v
    assert ((layer.weight - before).flatten(1) - exact).norm() < 0.3 * exact.norm()


def test_frame_filters_move_as_plain_ones_would_on_frames_with_faint_stills():
    def faint(frames):
        still = frames.mean(1, keepdim=True)
        return frames - still + 0.15 * still

    plain, frames = torch.nn.Conv2d(4, 16, 3, bias=True), torch.randn(6, 4, 5, 5)
    ours, targets = copy.deepcopy(plain), torch.randn(6, 16, 3, 3)
    ours.weight.data = faint(plain.weight.data)
    optimisers = (
        Optimiser(dict(plain.named_parameters()), 0.01, 1e9, muon=True),
        Optimiser(dict(ours.named_parameters()), 0.01, 1e9, muon=True, frame_filters=ours.weight),
    )
    for _ in range(3):
        optimisers[0].step((plain(faint(frames)) - targets).square().mean())
        optimisers[1].step((ours(frames) - targets).square().mean())
    assert_close(ours(frames), plain(faint(frames)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("optimiser", "share"), [("muon", 0.15), ("adam", 1)])
def test_only_muon_starts_with_faint_stills(optimiser, share):
    rig = Rig("PongNoFrameskip-v4", 1, 4, preset="atari", optimiser=optimiser)
    filters = rig.model.encoder.cnns[0][0].weight.detach()
    still = filters.mean(1, keepdim=True).expand_as(filters)
    # Of four independent frames' variance, a quarter is in their mean.
    assert still.norm() / (filters - still).norm() == pytest.approx(share / 3**0.5, rel=0.15)


@pytest.mark.parametrize("reads_frames", [True, False])
def test_only_a_network_on_frames_has_its_weights_bounded(reads_frames):
    layers = torch.nn.ModuleList([torch.nn.Conv2d(4, 16, 3), torch.nn.Linear(32, 16)])
    filters = layers[0].weight if reads_frames else None
    optimiser = Optimiser(
        dict(layers.named_parameters()), 0.05, 1.0, muon=True, frame_filters=filters
    )
    slopes = [torch.randn_like(layer.weight) for layer in layers]
    for _ in range(30):
        optimiser.step(sum((x.weight * s).sum() for x, s in zip(layers, slopes, strict=True)))
    for layer in layers:
        size = layer.weight.detach().square().mean().sqrt()
        assert size == pytest.approx(0.16) if reads_frames else size > 0.5


@pytest.mark.parametrize("muon", [False, True])
def test_a_dead_units_moments_become_zero_and_are_never_subnormal(muon):
    layer = torch.nn.Linear(16, 16)
    optimiser, x = (
        Optimiser(dict(layer.named_parameters()), 1e-3, 0.5, muon=muon),
        torch.randn(4, 16),
    )
    optimiser.step(layer(x).sum())
    momentum = optimiser.state["first/weight"]
    for _ in range(900):
        optimiser.step(layer(x)[:, 1:].sum())
        assert (momentum[momentum != 0].abs() >= torch.finfo().smallest_normal).all()
    assert not momentum[0].any() and momentum[1:].all()
