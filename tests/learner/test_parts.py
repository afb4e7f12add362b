"""Memories, distributions and algorithms: built-in ones, a user's, and their combinations."""

import dataclasses
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from parts import Rig, in_one_process, saved
from pronk.config.parsing import parse_setting
from pronk.launch import ConfigError, evaluate, export_onnx
from pronk.learner import PPO, Algorithm
from pronk.learner.budget import Budget
from pronk.learner.start import learner_device, starting_models
from pronk.learner.trainer import Trainer
from pronk.policy import Distribution, Memory
from pronk.policy.checkpoint import load_checkpoint, of_policy
from pronk.policy.saved import Policy
from torch.testing import assert_close
from updates import OneDevice, Recording

sys.path.append(str(Path(__file__).parents[2] / "examples"))
MEMORIES = ["lstm", "gru", "transformer", "own_memory:Averages"]

THREE = dict(hidden=(3,), memory_reads="observations")  # so that a memory has three inputs


class Beta(Distribution):
    outputs_each = 2

    def continuous(self, outputs):
        return Stretched(*(torch.nn.functional.softplus(outputs) + 1).chunk(2, -1), False)


class Stretched(torch.distributions.Beta):
    """On -1..1."""

    mean = property(lambda self: 2 * super().mean - 1)

    def sample(self):
        return (2 * super().sample() - 1).clamp(-0.999, 0.999)

    def log_prob(self, value):
        return super().log_prob((value + 1) / 2) - math.log(2)


@pytest.mark.parametrize("name", MEMORIES)
@pytest.mark.parametrize("length", [12, 37])
def test_a_memorys_unroll_final_outputs_and_gradients_equal_those_of_its_steps(name, length):
    memory = Rig("CartPole-v1", memory=name, **THREE, lstm_size=4, memory_window=5).model.memory
    x, finals = torch.randn(2, 4, length, 3)
    resets = torch.rand(4, length) < 0.2
    resets[0], resets[1] = False, True
    state = torch.zeros(4, memory.state_size)
    for _ in range(3):
        state = memory.step(torch.randn(4, 3), state)[1].detach()
    first, stepped, at_finals = state, [], []
    sources, weights = [x.requires_grad_(), *memory.parameters()], torch.randn(4, length, 4)
    for t in range(length):
        output, state = memory.step(x[:, t], state)
        stepped.append(output)
        at_finals.append(memory.step(finals[:, t], state)[0])
        state = state * ~resets[:, t, None]
    cut, stepped = resets & (torch.arange(length) < length - 1), torch.stack(stepped, 1)
    expected = (
        stepped,
        torch.stack(at_finals, 1)[cut],
        torch.autograd.grad(stepped, sources, weights),
    )
    for memory.most_resets in None, length:
        found = (
            outputs := memory.unroll(x, first, resets),
            memory.at_finals(x, first, resets, finals[cut], cut.flatten().nonzero()[:, 0]),
            torch.autograd.grad(outputs, sources, weights),
        )
        assert_close(found, expected, atol=2e-4, rtol=1e-3)


def test_the_gru_equals_torchs():
    memory, cell = (Rig("CartPole-v1", memory="gru", **THREE).model.memory, torch.nn.GRUCell(3, 64))
    cell.weight_ih, cell.bias_ih = memory.of_input.parameters()
    cell.weight_hh, cell.bias_hh = memory.of_state.parameters()
    x, state = torch.randn(5, 3), torch.randn(5, 64)
    assert_close(memory.step(x, state)[1], cell(x, state))


def test_the_transformer_sees_exactly_its_window():
    memory = Rig("CartPole-v1", memory="transformer", **THREE, memory_window=5).model.memory
    x, state = torch.randn(1, 9, 3, requires_grad=True), torch.zeros(1, memory.state_size)
    memory.unroll(x, state, torch.zeros(1, 9, dtype=torch.bool))[0, -1].square().sum().backward()
    assert x.grad[0].any(1).tolist() == [False] * 3 + [True] * 6


def test_the_squashed_density_and_entropy_are_those_of_its_samples():
    squashed = Rig("Pendulum-v1", distribution="squashed", initial_std=0.8).model.distribution
    grid = torch.linspace(-1, 1, 20_001)[1:-1, None]
    means = torch.full_like(grid, 0.6)
    log_probs, entropies = squashed.score_continuous(means, grid)
    masses = log_probs.exp() * 1e-4
    assert masses.sum().item() == pytest.approx(1, abs=1e-3)
    assert -(masses @ log_probs).item() == pytest.approx(entropies[0].item(), abs=3e-3)
    assert squashed.sample(means).mean().item() == pytest.approx((masses @ grid).item(), abs=0.015)


ENVS = {
    "choices and numbers": ("awkward_envs:HybridAction", {}),
    "masks": ("awkward_envs:MaskedMemory", {}),
    "images": ("awkward_envs:ImageAndVector", {}),
    "tasks": (
        ["Pendulum-v1", "gymnasium.envs.classic_control:PendulumEnv"],
        dict(wrappers="TimeLimit(max_episode_steps=7)"),
    ),
    "agents": ("games:Crowd", {}),
}
CONTINUOUS = ("choices and numbers", "tasks", "agents")
AXES = {
    "env": list(ENVS),
    "memory": ["none", *MEMORIES],
    "distribution": ["gaussian", "squashed", f"{__name__}:Beta"],
    "algo": ["ppo", "a2c", "own_algorithm:Curious"],
    "network": ["auto", "own_networks:Joined"],
    "critic": ["shared", "separate"],
    "replay": [0, 1],
    "frame_stack": [1, 2],
}


def covering_all_pairs():
    """Few rows, in which every two values that can be combined meet."""
    rows = [dict(zip(AXES, x, strict=True)) for x in itertools.product(*AXES.values())]
    rows = [x for x in rows if x["distribution"] == "gaussian" or x["env"] in CONTINUOUS]
    pairs = [frozenset(itertools.combinations(row.items(), 2)) for row in rows]
    left = set().union(*pairs)
    while left:
        best = max(range(len(rows)), key=lambda i: len(pairs[i] & left))
        left -= pairs[best]
        yield rows[best]


@pytest.mark.parametrize("export", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "row", [*covering_all_pairs()], ids=lambda x: "-".join(map(str, x.values()))
)
def test_parts_combine(row, export):
    env, more = ENVS[row["env"]]
    asked = {name: x for name, x in row.items() if name != "env"} | more
    sizes = dict(
        steps=256, batch_steps=128, unroll_steps=8, hidden=(8,), lstm_size=8, memory_window=5
    )
    learner = in_one_process(env, normalise_observations=False, **sizes | asked)
    assert learner.take_averages()["lag_kl"] < 1e-6  # The learner sees what the actor saw.
    assert all(x.memory is not None for x in (y.model for y in learner.trainers)) == (
        row["memory"] != "none"
    )
    assert (learner.trainer.model.value_encoder is not None) == (row["critic"] == "separate")

    stored = load_checkpoint(run := saved(learner))
    models = starting_models(stored.settings, stored.spaces, stored)
    for index, (model, before) in enumerate(zip(models, learner.trainers, strict=True)):
        resumed = Trainer(stored.settings, model, torch.device("cpu"))
        resumed.load(of_policy(stored.trainer, index))
        assert_close(resumed.state, before.state)
    assert math.isfinite(evaluate(run, episodes=2, max_steps=20)["mean_return"])
    if export:
        export_onnx(
            run, "policy.onnx", agent=stored.spaces.agents[0].name if stored.spaces.agents else None
        )


@pytest.mark.parametrize(
    "part", [dict(algo="own_algorithm:Curious"), dict(memory="own_memory:Averages")]
)
def test_the_examples_run_on_the_stand_ins_for_a_gpu(part):
    rig = Rig("awkward_envs:ThreeRooms", replay=1, **part)
    with OneDevice():
        assert rig.apart("meta")[0](rig.unroll(), 0).is_meta
    trainer = rig.apart("cpu")[1]
    unrolls = trainer.algorithm.prepare(rig.batch(), Budget(), torch.default_generator)
    with Recording():  # It fails if a tensor's content is read.
        trainer.algorithm.update(unrolls)


class Watching(Algorithm):
    def update(self, unrolls):
        self.seen = unrolls


def test_an_algorithm_gets_the_final_observations_of_replayed_unrolls_too():
    rig = Rig("awkward_envs:ThreeRooms", algo=Watching, replay=1)
    trainer, batch = rig.trainer(), rig.batch()
    trainer.update(batch, 0)
    unrolls = trainer.algorithm.seen
    cut, following = unrolls.truncated, unrolls.next_observations
    assert cut[4:].any() and following[:4][cut[:4]].equal(batch.finals[0])
    assert sorted(following[4:].tolist()) == sorted(following[:4].tolist())
    assert following[:, :-1][~cut[:, :-1]].equal(unrolls.observations[:, 1:][~cut[:, :-1]])


class Narrow(Memory):
    state_size = 3

    def step(self, x, state):
        return x[:, :2], state


class Forgetful(Narrow):
    def step(self, x, state):
        return x[:, :64] + state[:, :1], state + 1

    def unroll(self, x, state, resets):
        return x[..., :64]


class Unsound(Beta):
    def greedy(self, outputs):
        return outputs[:, :1] * math.nan


class Unreduced(PPO):
    def loss(self, minibatch, targets):
        return minibatch.log_probs, {}


class Infinite(PPO):
    def loss(self, minibatch, targets):
        return minibatch.log_probs.mean() * math.nan, {}


@pytest.mark.parametrize(
    ("part", "said"),
    [
        (dict(memory=Narrow), r"output of memory .*Narrow has shape \[3, 2\]"),
        (dict(memory=Forgetful), "unroll of memory .*Forgetful differs from its steps"),
        (dict(distribution=Unsound), "distribution .*Unsound holds a NaN"),
        (dict(algo=Unreduced), r"algo .*Unreduced gave descend shape \[64\]"),
        (dict(algo=Infinite), "algo .*Infinite or its gradient was not finite"),
        (dict(algo=Narrow), "Name a subclass of pronk.learner.Algorithm"),
        (dict(algo=Watching, extra_loss=lambda _: 0), "Watching never calls with_extra_loss"),
    ],
)
def test_a_faulty_part_is_named_before_training(part, said):
    rig = Rig("Pendulum-v1")
    settings = dataclasses.replace(
        rig.settings, **{k: parse_setting(k, x) for k, x in part.items()}
    )
    with pytest.raises(ConfigError, match=said), learner_device(settings, rig.spaces):
        pass


@pytest.mark.parametrize(
    ("env", "asked", "said"),
    [
        ("CartPole-v1", dict(distribution="squashed"), "has no continuous part"),
        ("awkward_envs:UnboundedAction", dict(distribution="squashed"), "lacks a bound"),
        ("CartPole-v1", dict(lstm=True, memory="gru"), "Set only one"),
        ("CartPole-v1", dict(preset="textbook-ppo", replay=1), "no correction for replay"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(env, asked, said):
    with pytest.raises(ConfigError, match=said):
        in_one_process(env, steps=1, **asked)


@pytest.mark.parametrize("preset", ["textbook-ppo", "textbook-impala"])
def test_a_textbook_algorithm_learns_and_knows_its_values(preset):
    sizes = dict(batch_steps=160, unroll_steps=20, envs=8, gamma=0.0, hidden=(32,))
    learner = in_one_process(
        "awkward_envs:Plain", preset=preset, steps=6400, epochs=2, learning_rate=5e-3, **sizes
    )
    policy = Policy(learner.trainer.model)
    assert policy.act_batch(np.eye(3), greedy=True).tolist() == [0, 1, 2]
    assert policy.value(np.eye(3)[0]) == pytest.approx(1, abs=0.15)


def test_a_frozen_policy_stays_as_it_was():
    rig = Rig("awkward_envs:HybridAction").with_opinions()
    trainer = rig.trainer()
    algorithm, unrolls = (
        trainer.algorithm,
        trainer.algorithm.prepare(rig.batch(), Budget(), torch.default_generator),
    )
    old = algorithm.frozen(prediction := algorithm.predict(unrolls))
    algorithm.update(unrolls)
    now = next(algorithm.minibatches(unrolls))
    found = sum(x.log_prob(action) for x, action in zip(old(now), now.actions, strict=True))
    assert_close(found, prediction.log_probs.flatten()[now.steps])
    assert not torch.allclose(found, now.log_probs)
