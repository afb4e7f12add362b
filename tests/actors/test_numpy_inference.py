"""NumPy inference against the policy in torch."""

import pickle

import numpy as np
import pytest
import torch
from parts import Rig
from pronk.actors.inference.fastest import fastest_inference
from pronk.policy.in_numpy import NumpyInference
from pronk.policy.inference import Inference
from pronk.policy.saved import Policy


@pytest.mark.parametrize("memory", ["none", "lstm", "gru", "transformer"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_it_gives_torchs_outputs_and_states_as_the_weights_change(env, memory):
    rig, told = Rig(env, memory=memory, hidden=(24, 40)), []
    model, seen, rng = rig.model.requires_grad_(False), rig.group.observations, torch.Generator()
    with torch.inference_mode():
        fast, plain = fastest_inference(model, rig.settings, seen, told.append), Inference(model)
        assert type(fast) is NumpyInference and not told
        ours = theirs = torch.zeros(4, model.state_size)
        for _ in range(5):
            for weights in model.parameters():
                weights.normal_(0, 0.2, generator=rng)
            fast.refresh(seen)
            seen = [torch.randn(seen[0].shape, generator=rng).numpy()]
            (found, ours), (expected, theirs) = fast(seen, ours), plain(seen, theirs)
            np.testing.assert_allclose(found, expected, atol=1e-4)
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_a_policy_that_uses_it_can_be_pickled_and_takes_an_empty_batch():
    model, seen = Rig("Pendulum-v1").model.requires_grad_(False), np.float32([[1, 0, 0.5]])
    policy = pickle.loads(pickle.dumps(Policy(model)))
    means = model.act([torch.from_numpy(seen)], torch.zeros(1, 0))[0]
    np.testing.assert_allclose(policy.act_batch(seen, greedy=True), 2 * means, atol=1e-5)
    assert policy.act_batch(seen[:0]).shape == (0, 1)


@torch.inference_mode()
def test_a_fast_path_that_disagrees_falls_back_and_says_so(monkeypatch):
    rig, told = Rig("CartPole-v1"), []
    arguments = rig.model, rig.settings, rig.group.observations, told.append
    assert type(fastest_inference(*arguments)) is NumpyInference
    monkeypatch.setattr(NumpyInference, "features", lambda *_: torch.ones(4, 128))
    assert type(fastest_inference(*arguments)) is Inference
    assert "differs" in told[0]
