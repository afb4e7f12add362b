"""Vector environments: their resets, final observations and seeds, and EnvPool's."""

import contextlib
import sys
import warnings

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import psutil
import pytest
from awkward_envs import Plain
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from parts import Rig, in_one_process, saved
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.launch import Config, ConfigError
from pronk.protocol.wire.unroll import FILLER
from running import Command, wait_for


def opened(env, seed=0, size=2, **asked):
    settings = resolve(Config(env=env, **asked), "discrete").environment
    return contextlib.closing(open_group(settings, size, seed))


def counters(**kwargs):
    return Rig("vector_envs:Counters", 2, 12, env_kwargs=kwargs)


@pytest.mark.parametrize("declared", [None, "NextStep"])
def test_a_same_step_reset_loses_no_step_whatever_is_declared(declared):
    rig = counters(declared=declared)
    data = rig.unroll()
    assert not (data.rows.flags & FILLER).any() and (data.rows.rewards == 1).all()
    assert sorted(data.episodes[:, 0]) == [3] * 4 + [4] * 3
    assert "autoreset_mode" in rig.group.notices["autoreset"]


def test_a_reward_wrapper_does_not_change_the_mode_of_gymnasiums_own():
    def shifted(num_envs):
        vector = SyncVectorEnv([Plain] * num_envs)
        return gym.wrappers.vector.TransformReward(vector, lambda rewards: rewards - 1)

    assert (Rig(shifted, 2, 22).unroll().rows.flags & FILLER > 0).sum() == 4


@pytest.mark.parametrize("tree", ["box", "dict", "tuple"])
@pytest.mark.parametrize("finals", ["each", "batch", "ended each", "ended batch", None])
def test_final_observations_are_read_in_any_form(tree, finals):
    key = "final_observation" if tree == "dict" else "final_obs"
    expected = [3] * 4 + [14] * 3 if finals else [2] * 4 + [13] * 3
    for leaf in counters(tree=tree, finals=finals, key=key).unroll().finals:
        assert leaf.ravel().tolist() == expected


def test_final_observations_that_cannot_be_read_are_refused():
    with pytest.raises(ConfigError, match=r"(?s)final_obs.*one for each of the 2"):
        counters(finals="nonsense").unroll()


class OneBuffer(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.buffer = np.zeros(1, "f4")

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        return self.buffer, 0.0, False, self.buffer[0] == 3, {}


def test_a_reset_inside_a_sync_vector_does_not_overwrite_the_final_observation():
    mode = AutoresetMode.SAME_STEP
    rig = Rig(lambda num_envs: SyncVectorEnv([OneBuffer] * num_envs, autoreset_mode=mode))
    assert set(rig.unroll().finals[0].ravel()) == {3}


@pytest.mark.parametrize(("name", "kinds"), [("Seeded", 2), ("seeded_pair", 2), ("Maze", 0)])
def test_only_a_vector_callable_gets_a_seed(name, kinds):
    seeds = set()
    for seed in 0, 0, 1:
        with opened(f"vector_envs:{name}", seed) as group:
            seeds.add(group.members[0].seed)
    assert len(seeds - {None}) == kinds


@pytest.mark.parametrize(
    "env", ["envpool/CartPole-v1", "vector_envs:plain_pool", "vector_envs:wrapped_pool"]
)
def test_each_group_of_a_pool_has_its_own_episodes(env):
    starts = []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*EnvPool seeds")
        for seed in 0, 0, 1:
            with opened(env, seed) as group:
                starts.append({tuple(row) for row in group.observations[0].tolist()})
    assert starts[0] == starts[1] and len(starts[0] | starts[2]) == 4


def test_a_pools_threads_end_when_its_group_closes():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    with opened("envpool/CartPole-v1"):
        before = threads()
        with opened("envpool/CartPole-v1") as group:
            assert group.env.config["num_threads"] == 1
            own = threads() - before
    assert own
    wait_for(lambda: not own & threads(), "the pool's threads to end", 10)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (dict(env="envpool/HalfCheeta-v5"), "Did you mean 'envpool/HalfCheetah-v5'"),
        (dict(env_kwargs="seed=3"), "Use --seed"),
        (dict(env_kwargs="max_episode_step=3"), "Did you mean 'max_episode_steps'"),
        (dict(env_kwargs="max_episode_steps=many"), "does not fit .* among max_episode_steps"),
        (dict(wrappers="TimeLimit(max_episode_steps=3)"), "Name a vector wrapper"),
    ],
)
def test_what_a_pool_cannot_do_is_refused(asked, said):
    with pytest.raises(ConfigError, match=said):
        opened(**{"env": "envpool/CartPole-v1"} | asked)


def test_a_missing_envpool_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(ConfigError, match="pip install envpool"):
        opened("envpool/CartPole-v1")


@pytest.mark.parametrize("name", ["envpool/CartPole-v1", "envpool/Hopper-v5"])
def test_a_pool_is_recorded(name):
    learner = in_one_process(name, steps=1, envs=2, batch_steps=64, unroll_steps=32)
    command = Command(f"eval {saved(learner)} --episodes 1 --max-steps 3 --video run.gif")
    if command.process.wait(120) and "Hopper" in name and "cannot draw" in command.output:
        pytest.skip("This machine has no EGL.")
    assert imageio.mimread("run.gif")[0].std() > 0, command.output
