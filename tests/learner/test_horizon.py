"""The discount follows a time limit only where the policy cannot tell the time."""

import logging
import math

import gymnasium as gym
import numpy as np
import pytest
from parts import in_one_process

CLOCKS = {
    "none": lambda t, rng: rng.random(),
    "counter": lambda t, rng: t,
    "dial": lambda t, rng: math.sin(t / 7),
    "hours": lambda t, rng: t // 12,
    "noisy": lambda t, rng: t + rng.normal(),
}


class Limited(gym.Env):
    """Each step pays 1 at once, or puts 1.25 aside for the step that the time limit cuts."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (3,)), gym.spaces.Discrete(2)

    def __init__(self, clock="none", length=50, cut=True):
        self.clock, self.length, self.cut = CLOCKS[clock], length, cut

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.saved = 0
        return self.seen(), {}

    def step(self, action):
        self.t, self.saved = self.t + 1, self.saved + action
        over = self.t == self.length
        reward = float(1 - action + over * 1.25 * self.saved)
        return self.seen(), reward, over and not self.cut, over and self.cut, {}

    def seen(self):
        rng = self.np_random
        return np.float32([self.clock(self.t, rng), rng.normal(), 7])


def last_gamma(clock="none", length=50, cut=True, steps=12_000, **asked):
    options = {"clock": clock, "length": length, "cut": cut}
    learner = in_one_process("test_horizon:Limited", env_kwargs=options, steps=steps, **asked)
    learner.take_averages()
    learner.step()
    return learner.take_averages().get("gamma")


@pytest.mark.parametrize(
    ("asked", "gamma"),
    [
        ({}, 0.98),
        ({"envs": 256, "steps": 150_000, "epochs": 1}, 0.98),
        ({"length": 5}, 0.95),
        ({"gamma": 0.9, "fit_horizon": True}, 0.9),
        ({"length": 500}, 0.997),
    ],
)
def test_without_a_clock_the_horizon_is_an_episode_within_bounds(asked, gamma, caplog):
    with caplog.at_level(logging.INFO, "pronk"):
        assert last_gamma(**asked) == pytest.approx(gamma, abs=0.003)
    assert caplog.text.count("the discount is now") == (gamma in (0.95, 0.98))


@pytest.mark.parametrize("clock", [*CLOCKS][1:])
@pytest.mark.parametrize("length", [50, 100])
def test_a_clock_keeps_the_long_horizon(clock, length):
    assert last_gamma(clock, length) == pytest.approx(0.997)


def test_the_cuts_that_stagger_episodes_are_no_time_limit():
    assert last_gamma(cut=False, envs=256, steps=26_000) == pytest.approx(0.997)


@pytest.mark.parametrize("asked", [{"fit_horizon": False}, {"gamma": 0.999}, {"memory": "gru"}])
def test_it_can_be_turned_off_and_a_memory_counts_as_a_clock(asked):
    assert last_gamma(**asked) is None
