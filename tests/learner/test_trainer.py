import copy
import dataclasses
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from parts import Rig
from pronk.learner.budget import Budget
from pronk.learner.data.replay import KEPT_BATCHES, Replay
from pronk.learner.device import precision as _precision
from pronk.learner.device.encoding import Encoding
from pronk.learner.device.graph import disagreement
from pronk.learner.optim.schedule import follow_kl
from pronk.learner.trainer import Trainer
from pronk.policy.networks.cnns import FoldedConv2d
from pronk.policy.normalisers import ObservationNormaliser, ValueHead
from pronk.protocol.wire.unroll import RESET, TERMINATED, TRUNCATED
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("env", ["ThreeRooms", "MaskedMemory", "HybridAction"])
@torch.no_grad()
def test_the_learner_sees_what_stepping_the_policy_sees(env, lstm):
    """Log-probabilities equal the actor's, and targets bootstrap from the right observation."""
    with torch.enable_grad():
        plain = dict(gae_lambda=0.0, two_traces=False)
        rig = Rig(f"awkward_envs:{env}", unroll_steps=13, lstm=lstm, **plain).with_opinions()
    trainer, model, batch = rig.trainer(), rig.model, rig.batch()
    for leaf in model.leaves:
        leaf.observe = lambda _: None
    expected, finals = torch.zeros(4, 13), iter(batch.finals[0])
    for row in range(4):
        state, seen = batch.rows.state[row, None], batch.rows.observations[0][row]
        for t, flags in enumerate(batch.rows.flags[row]):
            _, state = model.act([seen[t, None]], state)
            step = batch.rows.discrete, batch.rows.continuous, batch.rows.rewards
            model.feedback.note(state, *(x[row, t, None].numpy() for x in step))
            following = next(finals) if flags & TRUNCATED else seen[t + 1]
            future = 0 if flags & TERMINATED else model.value([following[None]], state).item()
            expected[row, t] = batch.rows.rewards[row, t] + rig.settings.gamma * future
            state = state * 0 if flags & RESET else state
    table = trainer.algorithm.targets(
        trainer.algorithm.prepare(batch, Budget(), torch.default_generator)
    )
    assert_close(table.log_p, batch.rows.log_probs.flatten(), atol=1e-4, rtol=1e-4)
    targets = table.values * model.value_head.std + model.value_head.mean
    assert_close(targets, expected.flatten(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("lstm", [False, True])
def test_minibatches_line_up_with_the_target_pass(lstm):
    """With weights that barely move, pi equals p on every shuffled step."""
    rig = Rig("awkward_envs:MaskedMemory", lstm=lstm, minibatch_steps=16, learning_rate=1e-12)
    statistics = (trainer := rig.with_opinions().trainer()).update(rig.batch(), 1)
    assert statistics[trainer.statistics.index("kl")] < 1e-8


def test_moving_the_value_statistics_changes_predictions_only_by_the_mean_error():
    head, features = ValueHead(5), torch.randn(7, 5)
    head.update(*torch.tensor([3.0, 4.0, 3.0]))
    before = head.in_reward_units(features)
    head.update(*torch.tensor([500.0, 900.0, 7.0]))
    assert head.mean == pytest.approx(251.5)
    assert_close(head.in_reward_units(features), before + 7, atol=1e-3, rtol=1e-3)


def test_observation_statistics_are_those_of_all_batches():
    normaliser, batches = ObservationNormaliser((3,), pixels=False), torch.randn(6, 50, 3) * 4 + 9
    batches[3:] += 5
    for batch in batches:
        normaliser.update(batch)
    assert_close(normaliser.origin + normaliser.mean, batches.flatten(0, 1).mean(0))
    assert_close(normaliser.variance, batches.flatten(0, 1).var(0, correction=0))


@pytest.mark.parametrize(("kl", "factor"), [(0.05, 1 / 1.5), (0.01, 1), (0.001, 1.5)])
def test_the_learning_rate_follows_the_kl(kl, factor):
    trainer = Rig("CartPole-v1", schedule="kl").trainer()
    follow_kl(trainer.algorithm.optimiser.learning_rate, trainer.settings, torch.tensor(kl))
    assert trainer.algorithm.optimiser.learning_rate.item() == pytest.approx(1e-3 * factor)


def test_bf16_moves_the_weights_as_float32_does(monkeypatch):
    weights = []
    for native in False, True:
        monkeypatch.setattr(_precision, "has_native_bf16", lambda _, native=native: native)
        rig = Rig("awkward_envs:ImageAndVector", epochs=1)
        before, trainer = copy.deepcopy(list(rig.model.parameters())), rig.trainer()
        assert trainer.algorithm.passes.encoding.bf16 == native
        trainer.update(rig.batch(), 0)
        weights.append([p.detach() for p in rig.model.parameters()])
    flat = [[torch.cat([p.detach().flatten() for p in each])] for each in (before, *weights)]
    assert disagreement(*flat) < 0.5
    assert not torch.equal(weights[0][0], weights[1][0])


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("PongNoFrameskip-v4", dict(preset="atari-fast")),
        ("PongNoFrameskip-v4", dict(preset="atari-large", max_lag=8)),
        ("awkward_envs:ThreeRooms", dict(algo="a2c")),
        ("awkward_envs:HybridAction", {}),
        ("awkward_envs:MaskInInfo", {}),
    ],
)
def test_the_update_has_no_operation_that_would_wait_for_a_gpu(env, settings):
    rig = Rig(env, rows=2, **settings)
    trainer, batch = Trainer(rig.settings, rig.model, rig.device, Mock(), graph=False), rig.batch()
    for version in range(2):  # Only these look for inputs that have never varied.
        trainer.update(batch, version)
    with Operations() as operations:  # Any capture of its own makes a CPU take the GPU's path.
        trainer.update(batch, 0)
    assert "_fused_adam_" in operations.names
    waiting = {
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "is_nonzero",
        "equal",
        "lift_fresh",
    }
    assert not operations.names & waiting


def test_replay_draws_whole_rows_evenly_from_the_last_batches():
    replay, generator, ages = Replay(2, 4), torch.Generator(), []
    for batch in range(400):
        fresh = 4 * batch + torch.arange(4)
        replay.draw(4, generator, torch.device("cpu"))
        (rows,), (doubled,) = replay.extend("a", [fresh]), replay.extend("b", [2 * fresh])
        assert rows[:4].equal(fresh) and doubled.equal(2 * rows) and len(rows) == 12
        assert len(rows[4:].unique()) == (8 if batch else 4)
        ages += (batch - rows[4:] // 4).tolist()
    counts = np.bincount(ages)
    assert len(counts) == KEPT_BATCHES and counts.min() > 0.7 * counts.mean()


@pytest.mark.parametrize("env", ["awkward_envs:ThreeRooms", "PongNoFrameskip-v4"])
@torch.no_grad()
def test_a_replayed_row_gets_the_targets_that_it_got_when_fresh(env):
    """While the weights stand still, that is. ThreeRooms has time limits."""
    with torch.enable_grad():
        rig = Rig(env, replay=2, precision="float32").with_opinions()
    trainer, seen = rig.trainer(), []
    rig.model.leaves[0].observe = rig.model.value_head.update = lambda *_: None
    for _ in range(3):
        table = trainer.algorithm.targets(
            trainer.algorithm.prepare(rig.batch(), Budget(), torch.default_generator)
        )
        rows = torch.cat([table.log_p.view(12, -1), table.values.view(12, -1)], 1)
        seen += rows[:4]
        assert (rows[4:, None] - torch.stack(seen)).abs().amax(2).amin(1).max() < 1e-3
    assert (rows[4:, None] - rows[:4]).abs().amax(2).amin(1).max() > 1e-3


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("normalise", [False, True])
def test_the_learners_encoding_agrees_with_the_models_own(bf16, normalise):
    rig = Rig("PongNoFrameskip-v4", preset="atari-large", normalise_observations=normalise)
    images = (
        rig.trainer()
        .algorithm.passes.prepare(rig.batch(), torch.default_generator)
        .rows.observations
    )
    encoding = Encoding(dataclasses.replace(rig.settings, minibatch_steps=32), rig.model)
    encoding.bf16 = bf16
    found = encoding.in_chunks(images)[0]
    expected = rig.model.encode(images)[0]
    assert (found - expected).norm() < (0.02 if bf16 else 1e-5) * expected.norm()


@pytest.mark.parametrize(("width", "kernel", "stride"), [(84, 8, 4), (21, 4, 2), (20, 3, 2)])
def test_a_folded_convolution_has_the_plain_ones_output_and_gradients(width, kernel, stride):
    layer = FoldedConv2d(3, 8, kernel, stride).bfloat16()
    x = torch.randn(2, 3, 20, width, dtype=torch.bfloat16, requires_grad=True)
    outputs = layer(x), torch.nn.Conv2d.forward(layer, x)
    found, expected = (
        [y, *torch.autograd.grad(y.square().mean(), [x, layer.weight])] for y in outputs
    )
    assert all((a - b).norm() < 0.02 * b.norm() for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("schedule", "done", "moves"), [("linear", 0.9, True), ("linear", 1, False), ("kl", 1, True)]
)
def test_the_policy_comes_to_rest_with_the_learning_rate(schedule, done, moves):
    rig = Rig("CartPole-v1", schedule=schedule)
    trainer, probe, outputs = rig.trainer(), torch.linspace(-0.1, 0.1, 8).view(2, 4), []
    for version, share in enumerate([0, 0, done]):
        trainer.update(rig.batch(), version, Budget(share, share))
        outputs.append(rig.model.encode([probe])[0])
    assert outputs[1].equal(outputs[2]) != moves
