"""Keys that only the critic reads."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from knowing_envs import Sampled, box
from parts import Rig, in_one_process, saved
from pronk.launch.playing.export import write_model
from pronk.policy import load_policy
from pronk.policy.saved import Policy
from pronk.policy.weights import weights_layout
from pronk.system.errors import ConfigError

SMALL = dict(batch_steps=256, unroll_steps=8, hidden=(32,))


class Joined(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.keys = list(space)
        self.layer = torch.nn.Linear(sum(x.shape[-1] for x in space.values()), 8)

    def forward(self, seen):
        assert list(seen) == self.keys
        return self.layer(torch.cat([x.amax(1) if x.ndim == 3 else x for x in seen.values()], 1))


def test_the_critic_learns_from_the_secret_and_the_policy_does_without_it():
    learner = in_one_process(
        "knowing_envs:Lottery", critic_only="secret", steps=6000, learning_rate=3e-3, **SMALL
    )
    policy = load_policy(saved(learner))
    for sensor in 0, 1:
        assert policy.probabilities({"sensor": sensor})[sensor] > 0.8
        for secret in -2.0, 2.0:
            value = policy.value({"sensor": sensor, "secret": [secret]})
            assert value == pytest.approx(secret + 1, abs=0.5)
    with pytest.raises(ValueError, match="lacks the key 'secret'"):
        policy.value({"sensor": 0})


@pytest.mark.parametrize(
    "settings", [{}, dict(memory="gru", replay=1), dict(network=f"{__name__}:Joined")]
)
def test_nothing_of_the_critic_reaches_an_actor_or_an_action(settings):
    rig = Rig("knowing_envs:everything", critic_only="secret,orders", **settings).with_opinions()
    model, layout = rig.model, weights_layout(rig.settings, [rig.model])
    raw = [torch.from_numpy(x.copy()) for x in rig.group.observations]
    state = torch.zeros(4, model.state_size)
    sent = layout.pack().clone()
    outputs, values, _ = model.both(model.floats(model.arrange(raw)), state)

    raw[1] += 1
    other_outputs, other_values, _ = model.both(model.floats(model.arrange(raw)), state)
    assert torch.equal(outputs, other_outputs) and not torch.allclose(values, other_values)
    for part in model.value_encoder, model.value_head, *model.leaves[:2]:
        for tensor in part.state_dict().values():
            tensor.add_(1)
    assert torch.equal(sent, layout.pack())


def test_the_critic_may_see_an_image_that_the_policy_does_not():
    space = spaces.Dict(map=spaces.Box(0, 255, (16, 16, 3), np.uint8), sensor=box(2))
    rig = Rig(lambda: Sampled(space), critic_only="map", memory="gru").with_opinions()
    assert not rig.model.encoder.cnns and rig.model.value_encoder.cnns
    assert Policy(rig.model).act({"sensor": [0, 1]}) in range(3)


@pytest.mark.slow
def test_an_export_asks_only_for_what_the_policy_sees_and_takes_any_number_of_entities():
    rig = Rig("knowing_envs:everything", critic_only="secret").with_opinions()
    interface = write_model(rig.checkpoint(), Path("policy.onnx"))
    assert list(interface["inputs"]) == [
        "observation.orders",
        "present.orders",
        "observation.sensor",
        "observation.units.at",
        "observation.units.kind",
        "present.units",
    ]
    assert list(interface["outputs"]) == ["action"]
    session, policy = onnxruntime.InferenceSession("policy.onnx"), Policy(rig.model)
    rng, chosen = np.random.default_rng(0), set()
    for count in [0, 1, 2, 100] * 10:
        at, kinds = rng.normal(size=(1, count, 2)).astype("f4"), rng.integers(1, 4, (1, count))
        orders, sensor = rng.integers(4, size=(1, 1)), 3 * rng.normal(size=(1, 3)).astype("f4")
        arrays = orders, np.ones((1, 1), bool), sensor, at, kinds, np.ones((1, count), bool)
        (action,) = session.run(None, dict(zip(interface["inputs"], arrays, strict=True)))[0]
        units = [{"at": a, "kind": b} for a, b in zip(at[0], kinds[0], strict=True)]
        seen = {"orders": orders[0], "sensor": sensor[0], "units": units}
        assert action == policy.act(seen, greedy=True)
        chosen.add(action)
    assert len(chosen) > 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("knowing_envs:Lottery", dict(critic_only="secrte"), "lacks.*secret"),
        ("knowing_envs:Lottery", dict(critic_only="secret,sensor"), "would see nothing"),
        ("knowing_envs:Lottery", dict(critic_only="secret", critic="shared"), "critic is shared"),
        ("knowing_envs:Counter", dict(critic_only="action_mask"), "names the action mask"),
        ("CartPole-v1", dict(critic_only="secret"), "has no keys"),
    ],
)
def test_keys_that_cannot_be_hidden_are_refused(env, settings, message):
    with pytest.raises(ConfigError, match=message):
        Rig(env, **settings)


def test_a_dot_reaches_a_key_within_a_key():
    space = spaces.Dict(arm=spaces.Dict(angle=box(1), mass=box(1)), goal=box(2))
    rig = Rig(lambda: Sampled(space), critic_only="arm.mass")
    assert rig.spaces.policy_observation.paths("") == [".arm.angle", ".goal"]
