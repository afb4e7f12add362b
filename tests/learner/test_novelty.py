"""The bonus for rare observations: its maths, when it applies, and a reward that it finds."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import Rig, in_one_process
from pronk.config.upgrade import upgrade_checkpoint
from pronk.learner.algorithms.extras.novelty import fitted_values, rarities
from pronk.learner.algorithms.extras.standstill import Standstill
from pronk.learner.budget import Budget
from torch.testing import assert_close


def test_rarity_is_its_definition():
    points = 0.3 * torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0))

    def count(x, others):
        return 1 + sum(math.exp(-(x - y).square().sum() / 0.1) for y in others)

    everyone = points.flatten(0, 1)
    wanted = [
        [count(x, everyone) ** -0.5 + count(x, row) ** -0.5 / 2 for x in row] for row in points
    ]
    assert_close(rarities(points), torch.tensor(wanted))


def test_the_fitted_values_of_a_cycle_are_its_discounted_returns():
    states = torch.arange(31) % 3
    values = fitted_values(torch.eye(3)[states][None], (states[:-1] == 0).float()[None], 0.5)
    assert values[0, :3].tolist() == pytest.approx([8 / 7, 2 / 7, 4 / 7], rel=0.02)


@pytest.mark.parametrize("asked", [{}, dict(clip_rewards=True), dict(advantage_scale="batch")])
def test_a_task_that_pays_gets_the_bonus_only_early_in_the_run(asked):
    rig = Rig("awkward_envs:Plain", **asked)
    algorithm, batch = rig.trainer().algorithm, rig.batch()
    sizes = [
        algorithm.prepare(batch, Budget(x, x), torch.default_generator).novelty.std(correction=0)
        for x in (0, 0.25, 0.5)
    ]
    assert sizes == pytest.approx([0.6, 0.3, 0], abs=0.01)


def test_a_standstill_ends_for_good_once_the_rewards_or_the_terminations_change():
    rig = Rig("awkward_envs:Plain", unroll_steps=128)
    usual = rig.trainer().algorithm.passes.prepare(rig.batch(), torch.default_generator)
    endless = usual.holding([x * 0 if x is usual.rows.flags else x for x in usual.tensors()])
    constant = usual.with_rewards(torch.full_like(usual.rewards, -0.1))
    steps = torch.arange(usual.rewards.numel()).view_as(usual.rewards)
    rare, less_rare = (usual.with_rewards((steps % x == 0).float()) for x in (512, 64))
    for first, changed in (
        (rare, less_rare),
        (usual, usual.with_rewards(usual.rewards + usual.rewards.std() / 2)),
        (usual, endless),
        (constant, constant.with_rewards(constant.rewards / 2)),
    ):
        standstill = Standstill(torch.device("cpu"), 1)
        shares = [standstill.observe(x).item() for x in [first] * 3 + [changed] * 20 + [first] * 20]
        assert shares[:3] == [1] * 3 and shares[22:] == [0] * 21


@pytest.mark.parametrize("over", [0, 1])
def test_a_standstill_of_checkpoint_format_2_goes_on_as_it_was(over):
    rig = Rig("awkward_envs:Plain", unroll_steps=128)
    usual = rig.trainer().algorithm.passes.prepare(rig.batch(), torch.default_generator)
    seen = [1, 0, usual.terminated.float().mean()]  # Every reward is 1.
    tensors = {"rewards/standstill": torch.tensor([*seen, *seen, 50, over])[:, None]}
    upgrade_checkpoint({"format": 2, "settings": {}, "progress": {}}, tensors)
    standstill = Standstill(torch.device("cpu"), 1)
    standstill.state["rewards/standstill"].copy_(tensors["rewards/standstill"])
    batch = usual.with_rewards(torch.ones_like(usual.rewards))
    assert [standstill.observe(batch).item() for _ in range(20)] == [1 - over] * 20


def test_short_unrolls_do_not_take_the_opening_of_an_episode_for_the_first_rewards():
    rig = Rig("awkward_envs:Plain", unroll_steps=8)
    usual = rig.trainer().algorithm.passes.prepare(rig.batch(), torch.default_generator)
    opening, better = (
        usual.with_rewards(usual.rewards + x * usual.rewards.std()) for x in (-0.5, 1)
    )
    standstill = Standstill(torch.device("cpu"), 1)
    shares = [standstill.observe(x).item() for x in [opening] * 3 + [usual] * 60 + [better] * 30]
    assert shares[:63] == [1] * 63 and shares[-1] == 0


class Corridor(gym.Env):
    """Only 25 steps to the right of the start pay, which chance all but never reaches in 40."""

    observation_space, action_space = gym.spaces.Box(0, 25, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.at = self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.at, self.t = max(0, self.at + (1 if action == 0 else -1)), self.t + 1
        found = self.at == 25
        return np.array([self.at], np.float32), float(found), found, self.t == 40, {}


@pytest.mark.parametrize(("settings", "best"), [({}, 1), (dict(novelty_weight=0), 0)])
def test_the_bonus_finds_a_reward_that_chance_does_not(settings, best):
    learner = in_one_process("test_novelty:Corridor", steps=40_000, **settings)
    assert learner.progress.mean_return == pytest.approx(best, abs=0.1)
