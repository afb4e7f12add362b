"""Environments as people write them."""

import random
import warnings

import awkward_envs
import gymnasium as gym
import msgspec
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from parts import Rig, filled_spaces_env
from pronk.actors.envs.describe import describe_space
from pronk.actors.groups import open_group
from pronk.actors.probing.play import obeys_seed
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.playing.episodes import Plan
from pronk.launch.playing.evaluate import score_policy
from pronk.policy.saved import Policy
from pronk.protocol.spaces.spaces import Spaces
from pronk.protocol.wire import messages
from pronk.system.errors import ConfigError, RunError
from pronk.system.imports import named


class Changes(awkward_envs.Plain):
    """Returns `later` from its third step, which a time limit cuts if `cut`."""

    def __init__(self, later, space=None, cut=False):
        self.observation_space, self.later = space or self.observation_space, later
        self.horizon, self.time_limited = 3 if cut else 10, cut

    def _observe(self):
        return self.later if self.t >= 3 else self.observation_space.sample()


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(
    ("later", "space", "said"),
    [
        (np.ones(1), None, r"shape \(1,\), but its space says \(3,\)"),
        (0.5, None, r"shape \(\)"),
        (None, None, r"shape \(\)"),
        ([1, [2, 3]], None, "ragged"),
        (np.ones((3, 2)), spaces.Box(0, 1, (2, 3)), r"shape \(3, 2\)"),
        ({"a": np.ones(3)}, spaces.Dict(a=spaces.Box(0, 1, (2, 3))), r"observation.a has shape"),
        ({"b": 1}, spaces.Dict(a=spaces.Discrete(2)), "not of the space"),
    ],
)
def test_an_observation_that_changes_shape_stops_the_run(later, space, said, cut):
    with pytest.raises(ConfigError, match=said):
        Rig(lambda: Changes(later, space, cut)).unroll()


@pytest.mark.parametrize(
    ("part", "spoil", "said"),
    [
        (0, np.transpose, r"observation has shape \(3, 4\), but its space says \(4, 3\)"),
        (1, np.sum, r"reward has shape \(\)"),
        (2, np.any, r"terminated has shape \(\)"),
        (4, lambda _: {"action_mask": np.ones(3)}, "3 rows, but there are 4"),
        (4, lambda _: {"action_mask": np.ones((4, 1))}, "has 1 entries"),
    ],
)
def test_so_does_any_part_of_a_vector_environments_step(part, spoil, said):
    class Spoilt(SyncVectorEnv):
        def step(self, actions):
            result = list(super().step(actions))
            result[part] = spoil(result[part])
            return result

    with pytest.raises(ConfigError, match=said):
        Rig(lambda: Spoilt([awkward_envs.MaskInInfo] * 4)).unroll()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((7, 7, 20), (0, 1)),
        ((8, 8, 111), (0, 1)),
        ((111, 8, 8), (1, 2)),
        ((6, 7, 20), (0, 1)),
        ((4, 8, 8, 21), (1, 2)),
        ((19, 19, 48), (0, 1)),
        ((12, 30, 100), (1, 2)),
        ((210, 160, 3), (0, 1)),
        ((8, 8, 8), (1, 2)),
        ((6, 6, 400), (1, 2)),
    ],
)
def test_a_boards_sides_are_told_from_its_planes(shape, axes):
    assert describe_space(spaces.Box(0, 1, shape), "observation").image_axes == axes


def test_a_run_of_the_first_release_keeps_its_axes_and_its_lack_of_a_mask():
    board = spaces.Box(0, 1, (8, 8, 21))
    both = spaces.Dict(action_mask=spaces.MultiBinary(3), board=board)
    with named(filled_spaces_env(both, spaces.Discrete(3))) as name:
        rig = Rig(name)
        record = msgspec.to_builtins(rig.spaces)
        del record["observation"]["children"][1]["height_axis"], record["mask_leaves"]
        stored = msgspec.convert(record | {"masked": False}, Spaces)
        old = open_group(rig.settings.environment, 1, 0, expected=stored)
    assert rig.spaces.observation.leaves[1].image_axes == (0, 1) and rig.group.masks is not None
    assert old.spaces.observation.leaves[1].image_axes == (1, 2) and old.masks is None


@pytest.mark.parametrize("frames", [1, 3])
def test_a_mask_in_the_observation_is_obeyed_in_training_evaluation_and_use(frames):
    """The environment raises on an illegal move."""
    rig = Rig("user_envs:MaskInObservation", frame_stack=frames).with_opinions()
    assert (rig.unroll().rows.masks.sum(-1) == 3).all()
    assert score_policy(rig.checkpoint(), Plan(episodes=3, max_steps=20))["episodes"] == 3
    observation, _ = rig.group.envs[0].reset()
    newest = observation["action_mask"].reshape(frames, -1)[-1]
    with warnings.catch_warnings(action="error"):
        assert all(newest[Policy(rig.model).act(observation)] for _ in range(9))


def test_each_live_copy_has_its_own_env_index_and_gives_it_back():
    class Numbered(awkward_envs.Plain):
        def __init__(self, env_index):
            self.number = env_index

    gym.register("Numbered-v0", Numbered)
    first, second = Rig(Numbered).group, Rig("Numbered-v0").group
    numbers = [env.unwrapped.number for env in first.envs + second.envs]
    assert len(set(numbers)) == 8
    first.close()
    assert len({env.number for env in Rig(Numbered).group.envs} - set(numbers[4:])) == 4


def test_a_simulator_that_loads_once_in_a_process_names_the_remedy():
    with pytest.raises(RunError, match=r"(?s)already loaded.*--envs-per-actor 1"):
        Rig("user_envs:OnePerProcess")
    rig = Rig("user_envs:OnePerProcess", rows=1, envs_per_actor=1)
    rig.group.close()
    assert score_policy(rig.checkpoint(), Plan(episodes=3, max_steps=20))["episodes"] == 3


def test_an_evaluation_repeats_with_global_generators_and_leaves_them_alone():
    checkpoint, state = Rig("user_envs:GlobalRandom").checkpoint(), random.getstate()
    one, two, other = (
        score_policy(checkpoint, Plan(episodes=9, max_steps=20, seed=s)) for s in (1, 1, 2)
    )
    assert one == two != other and random.getstate() == state


def test_large_finite_numbers_cross_the_wire():
    rig = Rig("user_envs:Timestamp", log_info=["best_cost"])
    assert len(rig.unroll()) == 4 and rig.trainer().update(rig.batch(), 0).isfinite().all()
    header = messages.Unroll(0, 0, 0, 0, 0, 0, 0, info=rig.group.info.take())
    assert messages.decode(messages.encode(header))[0].info == {"best_cost": pytest.approx(1e200)}


@pytest.mark.parametrize("vector", [False, True])
def test_info_that_is_no_number_is_left_out_with_a_notice(vector):
    class Wordy(awkward_envs.Plain):
        def _info(self):
            return {"mood": "calm", "nested": {"a": 1}, "gap": np.nan, "pair": np.array([1, 3])}

    make = (lambda: SyncVectorEnv([Wordy] * 4)) if vector else Wordy
    rig = Rig(make, log_info="mood,nested,gap,pair")
    rig.unroll()
    assert rig.group.notices.keys() == {"mood", "nested", "gap"}
    assert rig.group.info.take() == {"pair": 2}


def test_a_reward_that_ignores_the_seed_is_noticed_though_its_size_never_changes():
    class Coin(awkward_envs.Plain):
        def _reward(self, action):
            return float(np.random.default_rng().choice([-1, 1]))

    for env, obeys in (Coin, False), (awkward_envs.Plain, True):
        with named(env) as name:
            assert obeys_seed(resolve(Config(env=name), "discrete").environment) is obeys
