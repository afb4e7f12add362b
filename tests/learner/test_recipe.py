"""The mechanisms of the default recipe, and a task that a short horizon gets wrong."""

import dataclasses
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv
from parts import Rig, in_one_process
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.learner.algorithms.extras.brake import Brake
from pronk.learner.algorithms.extras.exploration import follow_band
from pronk.learner.algorithms.ppo import PPO
from pronk.learner.budget import Budget
from torch.testing import assert_close


def estimates(rig, batch):
    trainer = rig.apart("cpu")[1]
    unrolls = trainer.algorithm.prepare(batch, Budget(), torch.default_generator)
    return trainer.algorithm.estimate(unrolls, trainer.algorithm.predict(unrolls), again=True)


def test_two_traces_are_a_mean_of_a_short_and_a_rescaled_long_one():
    asked = (
        dict(gae_lambda=0.95, two_traces=True),
        *(dict(gae_lambda=x, two_traces=False) for x in (0.7, 0.99)),
    )
    rig = Rig("CartPole-v1").with_opinions()
    batch, found = rig.batch(), []
    for settings in asked:
        rig.settings = dataclasses.replace(rig.settings, **settings)
        found.append(estimates(rig, batch))
    both, short, long = found
    scaled = long.advantages * short.advantages.std() / long.advantages.std()
    advantages = (short.advantages + scaled) / 2
    targets = (short.value_targets + long.value_targets) / 2
    assert_close(both[:2], (advantages, targets), atol=1e-4, rtol=1e-4)


def test_the_rate_is_lowered_while_updates_go_too_far():
    asked = dict(steps=20_000, learning_rate=0.01, batch_steps=512, schedule="constant")
    free, braked = (in_one_process("Pendulum-v1", max_kl=x, **asked) for x in (None, 0.003))
    assert braked.progress.signs["kl"] < 0.5 * free.progress.signs["kl"]
    brake, shares = Brake(0.1), []
    for kl in 0.05, 0.4, 0.1, 0.01, math.nan:
        brake.follow(torch.tensor(kl))
        shares.append(brake.share.item())
    assert shares == pytest.approx([1, 0.5, 0.5, 0.525, 0.525])


def test_a_subclass_keeps_the_recipe_and_a_textbook_drops_it():
    assert Rig("CartPole-v1", max_lag=16, algo=f"{__name__}:Counting").settings.lag_penalty
    plain = Rig("Pendulum-v1", preset="continuous", algo="textbook-ppo").settings
    assert not (plain.two_traces or plain.novelty_weight or plain.anneal_std or plain.critic_norm)


class Counting(PPO):
    predictions = 0

    def predict(self, unrolls):
        self.predictions += 1
        return super().predict(unrolls)


def test_a_subclass_makes_the_predictions():
    trainer = (rig := Rig("CartPole-v1", epochs=3, algo=f"{__name__}:Counting")).trainer()
    trainer.update(rig.batch(), 0)
    assert trainer.algorithm.predictions == 1


class SeenPendulum(PendulumEnv):
    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def _get_obs(self):
        return self.observation_space.sample()


@pytest.mark.parametrize(
    ("env", "done", "low", "high"),
    [
        ("Pendulum-v1", 0, 0.5, 1.05),
        ("Pendulum-v1", 0.5, 0.125, 0.3),
        ("Pendulum-v1", 0.75, 0.03125, 0.25),
        ("Pendulum-v1", 0.9, 0.005, 0.15),
        ("Pendulum-v1", 1, 0.001, 0.05),
        (f"{__name__}:SeenPendulum", 0.5, 0.125, 0.3),
        (f"{__name__}:SeenPendulum", 1, 0.001, 0.25),
    ],
)
def test_a_gaussians_spread_stays_in_a_falling_band(env, done, low, high):
    rig = Rig(env, preset="continuous")
    for start, end in (-20, low), (5, high):
        rig.model.distribution.log_std.data.fill_(start)
        follow_band(rig.model, rig.settings, Budget(done, done))
        assert math.exp(rig.model.distribution.log_std.item()) == pytest.approx(end, 1e-4)


def test_without_novelty_the_policy_stands_still_until_a_first_reward():
    averages = in_one_process("planted:NeverPays", steps=4096, novelty_weight=0).take_averages()
    assert averages["policy_loss"] == 0 and averages["entropy"] == pytest.approx(math.log(3), 1e-3)


class Patience(gym.Env):
    """Each of 20 steps pays a little. The first move also takes 1 at once, or 2 at the end."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = self.waits = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.t, self.waits = self.t + 1, self.waits if self.t else action
        prize = 2 * (self.t == 20) if self.waits else self.t == 1
        seen = np.array([self.t / 20, self.waits], np.float32)
        return seen, 0.1 + prize, self.t == 20, False, {}


def test_a_larger_reward_at_the_end_is_preferred():
    assert in_one_process("test_recipe:Patience", steps=20_000).progress.mean_return > 3.9


@pytest.mark.parametrize(
    ("env", "std"),
    [("Pendulum-v1", 1), ("envpool/HalfCheetah-v5", 0.5), ("envpool/Humanoid-v5", 0.4)],
)
def test_an_action_of_many_numbers_starts_with_less_noise_on_each(env, std):
    assert in_one_process(env, steps=1, batch_steps=128).settings.initial_std == std


@pytest.mark.parametrize("optimiser", ["adam", "muon", "rmsprop"])
@pytest.mark.parametrize("autograd", [False, True])
def test_a_separate_critics_step_is_larger_by_the_factor(optimiser, autograd):
    rig = Rig("CartPole-v1", epochs=1, optimiser=optimiser).with_opinions()
    data, found = rig.unroll(), []
    for factor in 1.0, 3.0:
        rig.settings = dataclasses.replace(rig.settings, critic_rate_factor=factor)
        update, trainer = rig.apart("cpu", autograd=autograd)
        update(data, 0)
        found.append(dict(trainer.model.named_parameters()))
    for name, start in rig.model.named_parameters():
        if "value_head" not in name:  # Its units change in an update too.
            factor = 3 if name.startswith("value_") else 1
            plain, faster = (x[name] - start for x in found)
            assert_close(faster, factor * plain, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize(
    ("asked", "hurried", "passes"),
    [
        ({"envs": 4096}, True, 2),
        ({"envs": 256}, True, 4),
        ({"envs": 512}, True, 2),
        ({"envs": 4096, "steps": "1M"}, True, 5),
        ({"envs": 4096}, False, 5),
        ({}, True, 5),
        ({"envs": 4096, "epochs": 5}, True, 5),
        ({"envs": 4096, "deterministic": True}, True, 5),
    ],
)
def test_a_wide_batch_gets_fewer_passes_only_while_the_learner_is_the_limit(asked, hurried, passes):
    rig = Rig("CartPole-v1")
    algorithm = rig.trainer().algorithm
    algorithm.settings = resolve(Config(env="CartPole-v1", **{"steps": "20M"} | asked), "discrete")
    unrolls = algorithm.prepare(rig.batch(), Budget(hurried=hurried), torch.default_generator)
    assert len(unrolls.orders) == passes
