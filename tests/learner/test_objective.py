"""A user's own loss, and settings that change while a run goes."""

import numpy as np
import pytest
import torch
from parts import Rig, in_one_process
from pronk.launch import ConfigError
from pronk.learner.budget import Budget
from pronk.policy.saved import Policy
from torch.testing import assert_close
from updates import capture_by_recording, rig_for, state_of


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize(
    "env", ["ImageAndVector", "HybridAction", "MaskInInfo", "MultiDiscreteAction"]
)
def test_an_extra_loss_gets_raw_observations_and_the_distribution(env, algo):
    seen = []
    rig = Rig(f"awkward_envs:{env}", algo=algo, epochs=1, extra_loss=lambda x: 0)
    trainer, batch = rig.with_opinions().trainer(), rig.batch()
    trainer.algorithm._extra_loss = lambda x: (
        seen.append((x, x.distribution)) or x.features.sum() * 0 + 3
    )
    assert trainer.update(batch, 1)[trainer.statistics.index("extra_loss")] == 3
    ((x, _),) = seen
    for found, raw in zip(
        rig.spaces.observation.flatten(x.observations), batch.rows.observations, strict=True
    ):
        assert sorted(found.tolist()) == sorted(raw[:, :-1].flatten(0, 1).tolist())
    pairs = (
        zip(x.distribution, x.actions, strict=True)
        if env == "HybridAction"
        else [(x.distribution, x.actions)]
    )
    assert_close(sum(part.log_prob(action) for part, action in pairs), x.log_probs)
    assert x.values.shape == x.advantages.shape == (64,) and x.values.requires_grad


def towards_the_first_action(minibatch):
    return -10 * minibatch.distribution.logits[:, 0].mean()


def test_an_extra_loss_is_descended_and_must_be_one_number():
    learner = in_one_process("awkward_envs:Plain", steps=4096, extra_loss=towards_the_first_action)
    assert Policy(learner.trainer.model).act_batch(np.eye(3), greedy=True).tolist() == [0, 0, 0]
    assert learner.take_averages()["extra_loss"] > 0
    with pytest.raises(ConfigError, match=r"returned shape \[256\]"):
        in_one_process("awkward_envs:Plain", steps=2048, extra_loss=lambda x: x.values)


@pytest.mark.parametrize("name", ["hybrid", "masks"])
def test_a_value_that_is_set_overrides_the_schedule_also_under_a_graph(name):
    rig = rig_for(name)
    sides = [rig.apart("cpu"), rig.apart("cpu", capture_by_recording), rig.apart("cpu")]
    for version in range(6):
        if version == 4:
            for (_, trainer), weight in zip(sides, [0.5, 0.5, 0.0], strict=True):
                trainer.overrides = {"learning_rate": 0.02, "entropy_weight": weight}
        data = rig.unroll()
        rates = [update(data, version)[-1].item() for update, _ in sides]
    plain, graphed, without = (state_of(trainer) for _, trainer in sides)
    assert sides[1][1].graph.in_use and rates == pytest.approx([0.02] * 3)
    torch.testing.assert_close(plain, graphed, rtol=1e-3, atol=1e-4)
    assert not all(map(torch.allclose, plain, without))


def test_a_replayed_row_with_a_memory_keeps_its_state_and_its_final_values():
    settings = dict(replay=2, lstm=True, unroll_steps=13)
    rig = Rig("awkward_envs:ThreeRooms", **settings).with_opinions()
    trainer, seen = rig.trainer(), []
    rig.model.leaves[0].observe = rig.model.value_head.update = lambda *_: None
    for _ in range(3):
        table = trainer.algorithm.targets(
            trainer.algorithm.prepare(rig.batch(), Budget(), torch.default_generator)
        )
        rows = torch.cat([table.log_p.view(12, -1), table.values.view(12, -1)], 1)
        seen += rows[:4]
        assert (rows[4:, None] - torch.stack(seen)).abs().amax(2).amin(1).max() < 1e-3
