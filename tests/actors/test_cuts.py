"""Early episodes are kept short or put out of step, and the cut ones are not scored."""

import gymnasium as gym
import numpy as np
import pytest
from parts import Rig
from pronk.actors.collector import Collector
from pronk.protocol.wire.unroll import FILLER, LENGTH, RESET, TRUNCATED

STEPS = 40


class Clock(gym.Env):
    """It shows the step, and allows only the action of the same parity."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, steps=STEPS):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self._seen()

    def step(self, action):
        assert action == self.t % 2
        self.t += 1
        observation, info = self._seen()
        return observation, 1.0, False, self.t == self.steps, info

    def _seen(self):
        return np.array([self.t], np.float32), {"action_mask": np.arange(2) == self.t % 2}


def clocks(num_envs):
    return gym.vector.SyncVectorEnv([Clock] * num_envs)


def wrapped_clocks(num_envs):
    return gym.wrappers.vector.ClipReward(clocks(num_envs), -1, 1)


def played(env, **settings):
    """The steps at which each environment's episodes ended, and the unrolls."""
    rig = Rig(env, **settings)
    rig.collector = Collector(rig.group, rig.model, rig.layout, seed=0, exploring=rig.settings)
    unrolls = [rig.unroll() for _ in range(12)]
    flags = np.hstack([x.rows.flags for x in unrolls])
    return [np.flatnonzero(row & (RESET | FILLER) == RESET) + 1 for row in flags], unrolls


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Clock, {}),
        (clocks, dict(frame_stack=2)),
        ("envpool/Pendulum-v1", dict(env_kwargs=dict(max_episode_steps=STEPS))),
    ],
)
def test_equal_episodes_end_evenly_apart_and_only_whole_ones_are_scored(env, settings):
    ends, unrolls = played(env, **settings)
    assert [row[0] for row in ends] == [STEPS] * 4
    assert np.diff([row[1] for row in ends]) == pytest.approx([STEPS / 4] * 3, abs=1)
    assert all(set(np.diff(row[1:])) <= {STEPS, STEPS + 1} for row in ends)
    lengths = np.concatenate([x.episodes[:, LENGTH] for x in unrolls])
    assert set(lengths) == {STEPS} and len(lengths) == sum(map(len, ends)) - 4


@pytest.mark.parametrize(("env", "depth"), [(Clock, 1), (clocks, 2)])
def test_a_cut_sends_the_final_observation_and_starts_afresh(env, depth):
    for unroll in played(env, frame_stack=depth)[1]:
        seen, cut = unroll.rows.observations[0], unroll.rows.flags & TRUNCATED > 0
        newest = seen.reshape(4, -1, depth)[..., -1]
        assert (unroll.finals[0].reshape(-1, depth)[:, -1] == newest[:, :-1][cut] + 1).all()
        assert not seen[:, 1:][cut & (newest[:, :-1] < STEPS - 1)].any()


@pytest.mark.parametrize(
    ("env", "settings", "length"),
    [(Clock, dict(env_kwargs=dict(steps=16)), 16), (wrapped_clocks, {}, STEPS + 1)],
)
def test_short_episodes_and_wrapped_vector_environments_are_left_alone(env, settings, length):
    assert all(set(np.diff(row)) == {length} for row in played(env, **settings)[0])


@pytest.mark.parametrize("env", [Clock, "envpool/Pendulum-v1"])
def test_a_short_start_cuts_early_episodes_but_leaves_one_environment_in_eight_alone(env):
    length = {"steps" if env is Clock else "max_episode_steps": 300}
    ends, unrolls = played(env, rows=8, unroll_steps=160, algo="sac", env_kwargs=length)
    assert ends[0][0] == 300
    assert np.diff([row[0] for row in ends[1:]]).tolist() == [-16] * 6
    for row in ends[1:]:
        lengths, early = np.diff(row), row[1:] <= 1024
        assert set(lengths[early]) == {128} and set(lengths[~early]) <= {300, 301}
    assert set(np.concatenate([x.episodes[:, LENGTH] for x in unrolls])) == {300}
