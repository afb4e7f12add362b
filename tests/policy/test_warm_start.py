"""`init_from`, when the observation or the action has changed."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from knowing_envs import Sampled, box
from parts import Rig, in_one_process, saved
from pronk.learner.start import starting_models
from pronk.policy.checkpoint import load_checkpoint
from pronk.policy.restoring import restore_model
from pronk.policy.saved import Policy
from pronk.system.errors import ConfigError

IMAGE = spaces.Box(0, 255, (16, 16, 1), np.uint8)
UNITS = spaces.Sequence(spaces.Dict(x=box(2)))


def before_and_after(old, new, changes=None, **settings):
    """The policies of a trained run, and of a run that starts from it. Each has two spaces."""
    source = Rig(lambda: Sampled(*old), **settings).with_opinions()
    rig = Rig(lambda: Sampled(*new), **settings | (changes or {}))
    model = starting_models(rig.settings, rig.spaces, source.checkpoint())[0]
    return Policy(source.model), Policy(model)


@pytest.mark.parametrize(
    ("old", "added", "settings"),
    [
        (dict(m=box(3)), dict(a=box(2), z=spaces.Discrete(3)), {}),
        (dict(m=box(3)), dict(a=IMAGE, b=UNITS), dict(memory="lstm", critic="shared")),
        (dict(m=IMAGE), dict(a=box(2), b=IMAGE), dict(memory="transformer")),
        (dict(m=UNITS), dict(a=box(2), b=UNITS), dict(critic="separate", critic_norm=True)),
        (dict(m=box(1), n=UNITS), dict(a=box(2)), dict(memory="gru")),
    ],
)
def test_a_new_key_changes_nothing(old, added, settings, caplog):
    space = spaces.Dict(old | added, seed=0)
    before, after = before_and_after([spaces.Dict(old)], [space], **settings)
    assert "New to the policy, with weights of 0: observation.a" in caplog.text
    for seen in (space.sample() for _ in range(5)):
        assert after.probabilities(seen) == pytest.approx(before.probabilities(seen), abs=1e-5)
        assert after.value(seen) == pytest.approx(before.value(seen), abs=1e-4)
        assert after.act(seen, greedy=True) == before.act(seen, greedy=True)


def test_a_lone_box_is_found_in_a_dict_and_a_shared_critic_becomes_a_privileged_one(caplog):
    new = spaces.Dict(secret=box(1), sensor=box(3), seed=0)
    changes = dict(critic="auto", critic_only="secret", critic_norm=False)
    before, after = before_and_after([box(3)], [new], changes, critic="shared")
    seen = new.sample()
    assert after.probabilities(seen) == pytest.approx(before.probabilities(seen["sensor"]))
    assert after.value(seen) == pytest.approx(before.value(seen["sensor"]), abs=1e-4)
    assert "New to the critic: observation.secret." in caplog.text


def test_a_new_option_is_possible_but_never_the_favourite(caplog):
    old = spaces.Dict(aim=box(1), move=spaces.Discrete(3))
    new = spaces.Dict(aim=box(1), add=spaces.Box(2, 4, (1,)), move=spaces.Discrete(4, start=-1))
    before, after = before_and_after([box(2), old], [box(2), new])
    for seen in np.random.default_rng(0).normal(size=(20, 2)):
        was, now = (policy.probabilities(seen)["move"] for policy in (before, after))
        assert 0 < now[0] < 0.02 and now[1:] / now[1:].sum() == pytest.approx(was, abs=1e-5)
        was, now = (policy.act(seen, greedy=True) for policy in (before, after))
        assert (now["move"], now["add"]) == (was["move"], 3)
        assert now["aim"] == pytest.approx(was["aim"], abs=1e-5)
    assert "New in the action: a part of action.move, action.add." in caplog.text


def test_a_mask_grows_with_the_action_and_entities_gain_a_feature():
    def both(options, **more):
        units = spaces.Sequence(spaces.Dict(x=box(2), **more))
        seen = spaces.Dict(action_mask=spaces.Box(0, 1, (options,)), units=units)
        return seen, spaces.Discrete(options)

    before, after = before_and_after(both(2), both(3, a=box(1)))
    units = [{"a": [5], "x": [1, 2]}]
    was = before.probabilities({"action_mask": [0.5, 1], "units": units})
    now = after.probabilities({"action_mask": [0.5, 1, 0], "units": units})
    assert now == pytest.approx([*was, 0], abs=1e-5)


def test_a_key_that_is_gone_is_named(caplog):
    before_and_after([spaces.Dict(a=box(1), b=box(2))], [spaces.Dict(a=box(1))])
    assert "may act worse: observation.b." in caplog.text


@pytest.mark.parametrize("new", [[box(4)], [box(3), box(1)]])
def test_a_policy_with_nothing_in_common_is_refused(new):
    with pytest.raises(ConfigError, match=r"does not fit the saved policy: its \w+ space is Box"):
        before_and_after([box(3)], new)


def test_a_team_gains_its_state():
    asked = dict(steps=256, batch_steps=128, unroll_steps=8)
    old = in_one_process("knowing_envs:Chores", env_kwargs=dict(state="never"), **asked)
    source, new = load_checkpoint(saved(old)), in_one_process("knowing_envs:Chores", **asked)
    after = starting_models(new.settings, new.trainer.model.spaces, source)[0]
    before = restore_model(source)
    torch.testing.assert_close(after.encoder.state_dict(), before.encoder.state_dict())
    assert Policy(after).value([3], state=[7]) == pytest.approx(Policy(before).value([3]), abs=1e-4)
