"""Observations that hold a `Sequence`."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from knowing_envs import Sampled, box
from parts import Rig, in_one_process, saved
from pronk.actors.envs.describe import describe_space
from pronk.actors.envs.returned import leaves_of
from pronk.launch import evaluate
from pronk.policy import load_policy
from pronk.policy.saved import Policy
from pronk.protocol.spaces.entities import unpadded
from pronk.system.errors import ConfigError

FEATURES = [
    box(2, 3),
    spaces.Box(0, 1e9, (1,), np.float64),
    spaces.Discrete(3, start=-1),
    spaces.Dict(at=box(2), kind=spaces.Discrete(3)),
    spaces.Tuple([box(2), spaces.MultiBinary(2)]),
]


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("feature", FEATURES, ids=str)
def test_entities_travel_unchanged(feature, stack):
    space = spaces.Sequence(feature, stack=stack, seed=0)
    described = describe_space(space, "observation", max_entities=5)
    assert not leaves_of(described, unpadded(described, [np.zeros(described.shape)]))[0].any()
    for count in 1, 2, 5:
        seen = space.sample((count, None))
        again = unpadded(described, leaves_of(described, seen))
        assert data_equivalence(again, seen, exact=True)


def test_a_policy_learns_from_a_few_entities_and_copes_with_many_in_any_order():
    sizes = dict(batch_steps=256, unroll_steps=8, hidden=(32,), learning_rate=3e-3)
    learner = in_one_process("knowing_envs:Loudest", steps=8000, network="auto", **sizes)
    statistics = learner.trainer.model.leaves[0].parts[1].normaliser
    assert 1001 < statistics.origin + statistics.mean < 1002  # Padding would pull it towards 0.
    assert 0.5 < statistics.variance < 2
    run = saved(learner)
    many = dict(least=20, most=20)
    assert evaluate(run, episodes=50, greedy=True, env_kwargs=many)["mean_return"] > 0.85
    policy = load_policy(run)
    assert policy.act((), greedy=True) == 2
    crowd = [{"kind": i % 2, "volume": [1000 + i / 40]} for i in range(100)]
    assert policy.probabilities(crowd) == pytest.approx(policy.probabilities(crowd[::-1]), abs=1e-5)


def test_padding_does_not_change_what_a_policy_does():
    rig = Rig(lambda: Sampled(spaces.Sequence(box(2), stack=True), box(1))).with_opinions()
    policy, few, many = Policy(rig.model), np.ones((2, 2)), np.zeros((30, 2))
    together = policy.act_batch([few, many], greedy=True)
    assert together[0] == pytest.approx(policy.act(few, greedy=True), abs=1e-5)
    assert together[0] != pytest.approx(together[1], abs=1e-3)


@pytest.mark.parametrize("env", ["everything", "vector_of_everything"])
def test_the_learner_sees_the_entities_that_the_actor_saw(env):
    sizes = dict(steps=256, batch_steps=128, unroll_steps=8, hidden=(8,), lstm_size=8)
    parts = dict(frame_stack=2, memory="gru", replay=1, critic_only="orders")
    learner = in_one_process(f"knowing_envs:{env}", normalise_observations=False, **sizes | parts)
    assert learner.take_averages()["lag_kl"] < 1e-6


def test_too_many_entities_stop_the_run():
    with pytest.raises(ConfigError, match="holds 9 entities, but max_entities is 8"):
        Rig("knowing_envs:Loudest", env_kwargs=dict(least=9, most=9), max_entities=8)


def test_entities_of_another_shape_are_refused():
    described = describe_space(spaces.Sequence(box(2)), "observation", max_entities=5)
    with pytest.raises(ConfigError, match=r"not of the space Sequence\(Box"):
        leaves_of(described, (np.zeros(4),))
