"""Observations reach the learner unchanged, and actions reach all of their range."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from games import Turns
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from parts import Rig
from pronk.actors.envs.describe import describe_space
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.protocol.spaces.actions import ActionDecoder


class Shows(gym.Env):
    action_space = Discrete(2)

    def __init__(self, declared="float64", real="float64", value=1):
        self.observation_space = Dict(x=Box(0, 1, (1,), declared))
        self.shown = {"x": np.array([value], real)}

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 0.0, False, True, {}


class ShowsAgents(Turns):
    def __init__(self, **kwargs):
        self.single = Shows(**kwargs)

    def observation_space(self, agent):
        return self.single.observation_space

    def observe(self, agent):
        return self.single.shown


def shows_many(num_envs, **kwargs):
    return SyncVectorEnv([lambda: Shows(**kwargs)] * num_envs)


class Spends(Shows):
    action_space = Box(0, 2e6, (1,))

    def step(self, action):
        return self.shown, float(action[0]), False, False, {}


def environment(name, **kwargs):
    config = Config(env=f"test_exact_values:{name}", env_kwargs=kwargs)
    return resolve(config, "discrete").environment


@pytest.mark.parametrize(
    ("declared", "real", "value", "carrier"),
    [
        ("float32", "float32", 0.5, "float32"),
        ("float64", "float64", 1e9 + 0.25, "float64"),
        ("float32", "float64", 1e9 + 0.25, "float64"),
        ("int64", "int64", 2**60 + 1, "int64"),
        ("int64", "float64", 1e9 + 0.25, "float64"),
        ("int32", "int32", 2**30 + 1, "float64"),
        ("uint32", "uint32", 2**31 + 1, "float64"),
        ("int16", "int16", -7, "float32"),
        ("uint8", "uint8", 200, "uint8"),
        ("uint8", "float64", 0.25, "float32"),
    ],
)
def test_an_observation_travels_in_a_type_that_holds_it(declared, real, value, carrier):
    kwargs = dict(declared=declared, real=real, value=value)
    for name in ["Shows", "shows_many"][: 1 + (declared == real)]:  # SyncVectorEnv casts.
        data = Rig(f"test_exact_values:{name}", env_kwargs=kwargs).unroll()
        for array in data.rows.observations[0], data.finals[0]:
            assert array.dtype == carrier and set(array.ravel().tolist()) == {value}
    seen = open_group(environment("ShowsAgents", **kwargs), 2, 0).waiting[0].observation[0]
    assert seen.dtype == carrier and seen.item() == value


def test_the_largest_unsigned_numbers_keep_their_differences():
    group = open_group(
        environment("Shows", declared="uint64", real="uint64", value=2**64 - 3), 1, 0
    )
    assert group.observations[0].tolist() == [[-3]]


def test_a_stored_run_keeps_its_float32_and_its_unscaled_actions():
    new = open_group(environment("Spends"), 1, 0)
    leaf = dataclasses.replace(new.spaces.observation.leaves[0], carried_as="")
    stored = dataclasses.replace(
        new.spaces,
        observation=new.spaces.observation.with_leaves(iter([leaf])),
        action=dataclasses.replace(new.spaces.action, scales_any_range=False),
    )
    old = open_group(environment("Spends"), 1, 0, expected=stored)
    for group in new, old:
        group.step(np.zeros((1, 0), int), np.array([[0.5]]))
    assert (new.observations[0].dtype, new.rewards[0]) == ("float64", 1.5e6)
    assert (old.observations[0].dtype, old.rewards[0]) == ("float32", 1.5)


@pytest.mark.parametrize(
    ("space", "ends"),
    [
        (Box(0, 2e6, (1,)), [0, 2e6]),
        (Box(-1e12, 1e12, (1,), np.float64), [-1e12, 1e12]),
        (Box(0, 10**9, (1,), np.uint32), [0, 1e9]),
        (Box(0, 255, (1,), np.uint8), [0, 255]),
        (Box(-np.inf, np.inf, (1,), np.int64), [-1, 1]),
        (Box(0, np.inf, (1,), np.int32), [0, 2]),
        (Box(np.finfo("f4").min, np.finfo("f4").max, (1,)), [-1, 1]),
    ],
)
def test_every_finite_range_sets_the_scale_of_an_action(space, ends):
    decoder = ActionDecoder(describe_space(space, "action"))
    (actions,) = decoder.batched(np.zeros((2, 0), int), np.array([[-1.0], [1.0]]))
    assert actions.ravel().tolist() == ends
