from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from parts import Rig
from pronk.launch.playing.export import write_model
from pronk.policy import load_policy
from pronk.policy.checkpoint import load_checkpoint
from pronk.protocol.wire.unroll import RESET

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("awkward_envs:ImageAndVector", {}),
        ("awkward_envs:MaskedMemory", dict(lstm=True)),
        ("Pendulum-v1", {}),
        pytest.param("user_envs:MaskInObservation", {}, marks=slow),
        ("user_envs:MaskInObservation", dict(frame_stack=2)),
        pytest.param("PongNoFrameskip-v4", dict(preset="atari-fast"), marks=slow),
        ("subtle_envs:Shapes", dict(network="pooled-cnn")),
        pytest.param("subtle_envs:Shapes", dict(network="pooled-resnet"), marks=slow),
        pytest.param("awkward_envs:HybridAction", {}, marks=slow),
        pytest.param("awkward_envs:MultiDiscreteAction", {}, marks=slow),
        pytest.param("awkward_envs:TupleObservation", {}, marks=slow),
        pytest.param("awkward_envs:NegativeStart", dict(network="own_networks:Flat"), marks=slow),
    ],
)
def test_the_exported_policy_picks_the_same_actions_over_1000_real_steps(env, settings):
    rig = Rig(env, rows=1, unroll_steps=50, **settings).with_opinions()
    rig.checkpoint().save(Path("policy.safetensors"))
    write_model(load_checkpoint("policy.safetensors"), Path("policy.onnx"))
    types = {x.type.tensor_type.elem_type for x in onnx.load("policy.onnx").graph.value_info}
    assert onnx.TensorProto.DOUBLE not in types
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("policy.safetensors")
    spaces, names = rig.spaces, [output.name for output in session.get_outputs()]
    blank = {"state": np.zeros((1, rig.model.state_size), "f4")} if rig.settings.lstm else {}
    memory, seen = blank, set()
    for _ in range(20):
        data = rig.unroll()
        for t in range(50):
            leaves = [
                data.rows.observations[i][:, t] for i in range(len(spaces.observation.leaves))
            ]
            if spaces.stacked_frames:
                leaves = [data.rows.observations[0][:, t : t + 4]]
            declared = zip(leaves, spaces.observation.leaves, strict=True)
            leaves = [array.astype(leaf.dtype) for array, leaf in declared]
            feed = dict(zip(spaces.observation.paths("observation"), leaves, strict=True))
            feed |= {"mask": data.rows.masks[:, t] > 0} if spaces.mask_apart else {}
            results = dict(zip(names, session.run(None, feed | memory), strict=True))
            observation = spaces.observation.assemble(leaf[0] for leaf in leaves)
            action = policy.act(observation, mask=feed.get("mask"), greedy=True)
            for name, part in zip(
                spaces.action.paths("action"), spaces.action.flatten(action), strict=True
            ):
                assert results[name][0] == pytest.approx(part, abs=1e-4)
            seen.add(str(action))
            memory = memory and {"state": results["next_state"]}
            if data.rows.flags[0, t] & RESET:
                memory = blank
                policy.reset()
    assert len(seen) > 1


@pytest.mark.parametrize(
    ("env", "declared"), [("user_envs:Doubles", "float"), ("user_envs:Timestamp", "double")]
)
def test_a_float64_observation_is_exported_as_float32_unless_that_blurs_it(env, declared):
    (rig := Rig(env)).trainer().update(rig.batch(), 0)
    rig.checkpoint().save(Path("policy.safetensors"))
    interface = write_model(load_checkpoint("policy.safetensors"), Path("policy.onnx"))
    assert interface["inputs"]["observation"]["type"] == f"tensor({declared})"
