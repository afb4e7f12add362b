import dataclasses
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import Rig
from pronk.actors.envs import atari as _atari_group
from pronk.actors.groups import open_group
from pronk.actors.inference import checked as _checked
from pronk.actors.inference import int8 as _int8
from pronk.actors.inference.int8 import Int8Inference
from pronk.learner.data.frames import stack_frames
from pronk.policy.inference import Inference
from pronk.protocol.wire.unroll import RESET, TERMINATED, TRUNCATED
from pronk.system.errors import ConfigError


class Watching(Inference):
    """Keeps every observation that the policy was shown."""

    def __init__(self, model):
        super().__init__(model)
        self.seen = []

    def __call__(self, observations, state):
        self.seen.append(observations[0].copy())
        return np.zeros((len(state), self.model.policy_head.out_features), "f4"), state


@pytest.mark.parametrize("depth", [4, 3])
def test_the_learner_rebuilds_the_stacks_the_actor_saw(depth):
    limit = {"max_num_frames_per_episode": 640}
    rig = Rig(
        "BreakoutNoFrameskip-v4", 3, 50, preset="atari-fast", env_kwargs=limit, frame_stack=depth
    )
    kinds, games, resets = set(), 0, 0
    for _ in range(10):
        watching = Watching(rig.model)
        data = rig.unroll(watching)
        seen = np.stack([*watching.seen, rig.group.observations[0]], 1)
        assert np.array_equal(
            stack_frames(*map(torch.tensor, (data.rows.observations[0], data.rows.flags)), depth),
            seen,
        )
        for final, (row, t) in zip(
            data.finals[0], np.argwhere(data.rows.flags & TRUNCATED), strict=True
        ):
            assert np.array_equal(final[:-1], seen[row, t, 1:])
        kinds |= set(data.rows.flags.flatten().tolist())
        games += len(data.episodes)
        resets += int((data.rows.flags & RESET > 0).sum())
        assert (data.episodes[:, 1] > 100).all()  # whole games, not lives
    assert kinds == {0, TERMINATED, TERMINATED | RESET, TRUNCATED | RESET}
    assert games == resets


def test_scores_are_raw():
    rig = Rig("SpaceInvadersNoFrameskip-v4", 1, 1500, preset="atari-fast")
    data = rig.unroll(Watching(rig.model))
    points, length = data.episodes[0, :2]
    assert data.rows.rewards.max() >= 5
    assert points == data.rows.rewards[0, : int(length)].sum()


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0.0)])
def test_each_name_has_its_own_sticky_actions(name, sticky, monkeypatch):
    import ale_py

    real, asked = ale_py.ALEVectorInterface, {}
    monkeypatch.setattr(ale_py, "ALEVectorInterface", lambda **kw: asked.update(kw) or real(**kw))
    assert isinstance(Rig(name, 1, preset="atari-fast").group, _atari_group.AtariGroup)
    assert asked["repeat_action_probability"] == sticky


def test_an_action_that_would_hang_the_emulator_is_refused():
    with pytest.raises(ValueError, match="hang"):
        Rig("ALE/Pong-v5", 1, preset="atari-fast").group.step(np.array([[6]]), np.zeros((1, 0)))


def int8_error(preset, **more):
    rig = Rig("PongNoFrameskip-v4", 2, 40, preset=preset, **more).with_opinions()
    with torch.inference_mode():
        fast = Int8Inference(rig.model)
        fast.refresh(rig.group.observations)
        rig.unroll()  # Judge it on other frames than it was calibrated on.
        expected = Inference(rig.model).features(rig.group.observations)
        return float((fast.features(rig.group.observations) - expected).norm() / expected.norm())


@pytest.mark.parametrize("preset", ["atari-fast", "reference"])
def test_int8_agrees_with_float32(preset):
    assert 0 < int8_error(preset) < 0.12


@pytest.mark.parametrize("network", ["small-cnn", "pooled-resnet", "impala-resnet"])
def test_int8_covers_each_built_in_cnn(network):
    assert 0 < int8_error("atari-fast", network=network) < 0.12


@pytest.mark.parametrize(
    "pool", [torch.nn.MaxPool2d(2, ceil_mode=True), torch.nn.MaxPool2d(3, 2, 1)]
)
def test_bytes_are_pooled_as_floats_are(pool):
    for sides in (1, 2), (7, 8), (14, 5):
        x = torch.randint(256, (2, 3, *sides), dtype=torch.uint8)
        expected = pool(x.float())
        assert _int8._max_pooled(pool, expected.shape, x).float().equal(expected)


def test_both_int8_dense_kernels_give_one_result(monkeypatch):
    layer, x, outputs = torch.nn.Linear(64, 8), torch.randint(256, (3, 64)).byte(), []
    for features in {"avx2"}, {"avx512_vnni"}:
        monkeypatch.setattr(_int8, "cpu_features", lambda features=features: features)
        with torch.inference_mode():
            outputs.append(_int8._dense(layer, [3, 64], 0.1, 0)(x))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)


def refuse(*_):
    raise RuntimeError("Expected self dtype to be of type int8")


@pytest.mark.parametrize("int_mm", [refuse, lambda x, weight: x.char().int() @ weight.int(), None])
def test_int8_is_kept_where_the_private_product_refuses_errs_or_is_gone(int_mm, monkeypatch):
    monkeypatch.setattr(_int8, "cpu_features", lambda: {"avx512_vnni"})
    monkeypatch.setattr(_int8, "_int_mm_takes_bytes", _int8._int_mm_takes_bytes.__wrapped__)
    monkeypatch.setattr(torch, "_int_mm", int_mm) if int_mm else monkeypatch.delattr(
        torch, "_int_mm"
    )
    assert 0 < int8_error("reference") < 0.12


def test_int8_does_not_saturate_without_vnni():
    script = "import test_atari; assert test_atari.int8_error('atari') < 0.12"
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.run([sys.executable, "-c", script], env=limited).returncode == 0


def test_numbers_from_the_emulators_info_are_logged():
    rig = Rig("BreakoutNoFrameskip-v4", 2, 4, preset="atari-fast", log_info=["lives"])
    rig.unroll()
    assert rig.group.info.take() == {"lives": 5}


def registered(**kwargs):
    name = f"Own{len(gym.registry)}-v0"
    gym.register(name, "ale_py.env:AtariEnv", kwargs=dict(game="breakout", **kwargs))
    return name


def test_a_users_own_registration_counts_but_not_for_a_run_that_ignored_it():
    name = registered(full_action_space=True, frameskip=2, max_num_frames_per_episode=100)
    rig = Rig(name, 1, 120, preset="atari-fast")
    assert rig.spaces.choice_counts == (18,) and 30 < rig.unroll().episodes[0, 1] <= 50
    stored = dataclasses.replace(
        Rig("ALE/Breakout-v5", 1, preset="atari").spaces, follows_ale_spec=False
    )
    assert open_group(rig.settings.environment, 1, 0, expected=stored).spaces.choice_counts == (4,)


def test_mode_and_difficulty_come_with_the_native_preprocessing():
    plain = dict(noop_max=0, repeat_action_probability=0.0, max_num_frames_per_episode=600)
    native, own, hard = (
        Rig(name, 1, 200, preset="atari-fast", env_kwargs=plain | more)
        for name, more in (
            ("ALE/Breakout-v5", {}),
            ("ALE/Breakout-v5", {"mode": 0}),
            (registered(difficulty=1), {}),
        )
    )
    expected, found, other = (rig.unroll(Watching(rig.model)) for rig in (native, own, hard))
    assert np.array_equal(found.rows.flags, expected.rows.flags) and len(found.finals[0])
    assert np.array_equal(found.episodes, expected.episodes)
    frames = [data.rows.observations[0].astype(int) for data in (expected, found, other)]
    assert np.abs(frames[0] - frames[1]).max() <= 1 < np.abs(frames[0] - frames[2]).max()
    with pytest.raises(ConfigError, match="mode is 3; for breakout it must be one of"):
        Rig("ALE/Breakout-v5", 1, preset="atari", env_kwargs="mode=3")


@torch.inference_mode()
def test_int8_is_given_up_once_it_stays_off_during_play(monkeypatch):
    monkeypatch.setattr(_checked, "CALLS_BETWEEN_CHECKS", 2)
    rig, told = Rig("PongNoFrameskip-v4", 2, 20, preset="atari-fast"), []
    fast, plain = _checked.CheckedInt8Inference(rig.model, told.append), Inference(rig.model)
    fast.refresh(rig.group.observations)
    arguments, sound = (rig.group.observations, torch.zeros(2, 0)), fast.features
    rig.unroll(fast)
    monkeypatch.setattr(fast, "features", lambda observations: -sound(observations))
    for _ in range(2):  # One bad check is forgiven.
        fast(*arguments)
    assert not told
    rig.unroll(fast)
    monkeypatch.setattr(fast, "features", sound)
    fast.refresh(rig.group.observations)
    assert len(told) == 1 and "float32 from now on" in told[0]
    assert np.array_equal(fast(*arguments)[0], plain(*arguments)[0])


@torch.inference_mode()
def test_int8_is_given_up_where_small_errors_change_the_policy(monkeypatch):
    monkeypatch.setattr(_checked, "CALLS_BETWEEN_CHECKS", 1)
    rig = Rig("PongNoFrameskip-v4", 2, 10, preset="atari-fast")
    fast = _checked.CheckedInt8Inference(rig.model, lambda _: None)
    fast.refresh(rig.group.observations)
    exact = Inference(rig.model).features(rig.group.observations)
    rig.model.policy_head.weight.normal_(0, 1000)
    rig.model.policy_head.bias.copy_(-rig.model.policy_head.weight @ exact[0])
    for _ in range(10):
        fast(rig.group.observations, torch.zeros(2, 0))
    assert fast.given_up and fast.errors(rig.group.observations, torch.zeros(2, 0))[0] < 0.12
