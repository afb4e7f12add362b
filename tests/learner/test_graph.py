"""The GPU's update, on stand-ins: recorded operations for a graph, and the meta device."""

import gc
import weakref

import pytest
import torch
from parts import Rig
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.learner.data.batch import Delivery
from pronk.learner.device import precision as _precision
from pronk.learner.device.graph import WARM_UP_UPDATES
from pronk.learner.start import starting_models
from pronk.learner.trainer import Trainer
from pronk.policy.weights import WeightsLayout
from torch.fx.experimental import _config
from updates import (
    GRAPHED,
    UNGRAPHED,
    OneDevice,
    capture_by_recording,
    rig_for,
    share_of_a_batch,
    state_of,
)


@pytest.fixture(autouse=True)
def shapes_as_on_a_gpu(monkeypatch):
    """A CPU would trim padding. Choosing the entities to observe happens outside the graph."""
    for module in "entities", "words":
        monkeypatch.setattr(f"pronk.policy.networks.{module}.may_look", lambda _: False)
    with _config.patch(meta_nonzero_assume_all_nonzero=True):
        yield


def train_both_ways(rig, capture, updates):
    """Require identical weights and statistics with and without the graph, and return it."""
    (plain, first), (graphed, second) = rig.apart("cpu", capture), rig.apart("cpu", capture)
    first.graph = None
    for version in range(updates):
        data = rig.unroll()
        assert plain(data, version).equal(graphed(data, version))
    assert all(map(torch.equal, state_of(first), state_of(second)))
    return second.graph


@pytest.mark.parametrize("name", GRAPHED)
def test_replayed_operations_equal_the_plain_update_on_new_batches(name):
    assert train_both_ways(rig_for(name), capture_by_recording, 4).in_use


def test_they_do_so_in_bf16_too(monkeypatch):
    monkeypatch.setattr(_precision, "has_native_bf16", lambda _: True)
    assert train_both_ways(rig_for("a2c-muon-replay"), capture_by_recording, 4).in_use


@pytest.mark.parametrize(
    ("tensor", "fault"),
    [
        ("policy_head.weight", "frozen"),
        ("value_head.linear.bias", "frozen"),
        ("encoder.mlp.0.bias", "nan"),
        ("value_head.variance", "nan"),
        ("second/policy_head.bias", "nan"),
        ("output", "nan"),
        ("rewards", "stale"),
        ("", "raises"),
    ],
)
def test_a_faulty_graph_is_refused_and_does_no_harm(tensor, fault, caplog):
    rig = rig_for("masks")

    def capture(function):
        replay = capture_by_recording(function)
        if fault == "raises":
            raise RuntimeError("operation not permitted when stream is capturing")
        inputs, logged = (cell.cell_contents for cell in function.__closure__)
        algorithm, unrolls = (
            x.cell_contents for x in logged.__closure__[1].cell_contents.__closure__
        )
        named = (
            algorithm.model.state_dict()
            | algorithm.optimiser.state
            | {"rewards": unrolls.holding(inputs).rows.rewards}
        )
        captured = named[tensor].clone() if fault == "stale" else None

        def faulty():
            if fault == "stale":
                named[tensor].copy_(captured)
            before = named[tensor].clone() if fault == "frozen" else torch.tensor(torch.nan)
            output = replay()
            named.get(tensor, output).copy_(before) if fault != "stale" else None
            return output

        return faulty

    assert not train_both_ways(rig, capture, WARM_UP_UPDATES + 1).in_use
    assert caplog.text.count("without a CUDA graph") == 1


def test_a_graph_that_runs_out_of_memory_is_dropped(caplog):
    def capture(function):
        replay = capture_by_recording(function)

        def too_large():
            replay()
            raise torch.OutOfMemoryError

        return too_large

    assert not train_both_ways(rig_for("masks"), capture, 3).in_use
    assert "too little memory" in caplog.text


def test_a_graph_ends_with_its_trainer_and_needs_no_collection():
    trainer = rig_for("masks").apart("cpu", capture_by_recording)[1]
    graph = weakref.ref(trainer.graph)
    gc.disable()
    try:
        del trainer
        assert graph() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["continuous-replay", "lstm-time-limits"])
def test_a_policys_varying_share_of_the_batch_is_replayed_by_a_few_graphs(name):
    rig, shares = share_of_a_batch(name, [9, 16, 10, 15, 3, 9, 16, 3, 3])
    plain, first = rig.apart("cpu", lambda function: function)
    (graphed, second), first.graph = rig.apart("cpu", capture_by_recording), None
    on_meta = rig.apart("meta")[0]
    for version, data in enumerate(shares):
        assert plain(data, version).equal(graphed(data, version))
        if version == 0:
            with OneDevice():
                assert on_meta(data, version).is_meta
    assert all(map(torch.equal, state_of(first), state_of(second)))
    in_use = [graph.in_use for graph in second.graph.by_shape.values()]
    assert sum(in_use) == 3 and len(in_use) <= 4


def test_a_share_is_filled_up_with_its_own_unrolls_which_the_statistics_count_once():
    rig, [data] = share_of_a_batch("continuous-replay", [13])
    batch = rig.stager.stage([Delivery(data, 0)], 0)
    plain, filling = rig.apart("cpu")[1], rig.apart("cpu", capture_by_recording)[1]
    exact, filled = (
        x.algorithm.passes.prepare(batch, torch.Generator().manual_seed(0))
        for x in (plain, filling)
    )
    chosen = [*range(13), 0, *range(13, 26), 13]
    assert filled.observations.equal(exact.observations[chosen])
    assert filled.rewards.equal(exact.rewards[chosen])
    assert filled.orders[0].sort().values.equal(torch.arange(28 * 4))
    assert all(map(torch.equal, state_of(plain), state_of(filling)))


def test_each_of_several_policies_gets_a_graph():
    settings = resolve(Config(env="games:Crowd"), "discrete")
    models = starting_models(settings, open_group(settings.environment, 1, 0).spaces, None)
    trainers = [Trainer(settings, x, torch.device("cpu"), capture_by_recording) for x in models]
    assert [trainer.graph is not None for trainer in trainers] == [True, True]


def test_weights_that_a_network_has_moved_are_still_published():
    model = rig_for("own-rnn").model
    layout = WeightsLayout(model, narrow=True)
    before, weight = layout.pack().clone(), next(model.encoder.parameters())
    weight.data = weight.data + 1  # As flatten_parameters does on a GPU.
    assert not layout.pack().equal(before)


@pytest.mark.parametrize("name", UNGRAPHED)
def test_only_networks_known_to_be_safe_are_graphed(name):
    assert rig_for(name).apart("cpu", capture_by_recording)[1].graph is None


@pytest.mark.parametrize("name", GRAPHED)
def test_no_tensor_is_left_on_the_cpu(name):
    rig = rig_for(name)
    (update, trainer), data = rig.apart("meta"), rig.unroll()
    weights = WeightsLayout(trainer.model, narrow=True)
    with OneDevice():
        assert update(data, 0).is_meta and weights.pack().is_meta


def test_any_number_of_final_observations_makes_few_shapes_for_cudnn():
    rig = Rig("awkward_envs:ImageAndVector", minibatch_steps=24)
    trainer = rig.apart("meta")[1]
    with OneDevice() as seen, torch.no_grad():
        for count in 1, 3, 4, 5, 7, 17, 23, 24, 25, 31, 49:
            raw = [
                torch.zeros(count, *x.shape, device="meta") for x in rig.spaces.observation.leaves
            ]
            assert (
                len(trainer.algorithm.passes.encoding.of_any_number(trainer.model.arrange(raw))[0])
                == count
            )
    assert {shape[0] for shape in seen.convolved} == {1, 4, 8, 24}


def test_a_users_rnn_trains_in_the_mode_that_cudnn_needs_but_without_dropout():
    rig = rig_for("own-rnn")
    model, inputs = rig.apart("cpu")[1].model, [torch.randn(5, 3)]
    assert model.encoder.module.gru.training and not model.encoder.module.training
    assert model.encoder(inputs).equal(rig.model.encoder(inputs))
