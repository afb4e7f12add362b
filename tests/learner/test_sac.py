"""SAC's losses against their definitions, and its critics against values that are known."""

import math

import numpy as np
import pytest
import torch
from parts import Rig, in_one_process
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch import ConfigError
from pronk.launch.monitoring.threads import first_threads
from pronk.learner.algorithms.critics import BINS, REACH, TwinCritics
from pronk.learner.algorithms.return_scale import ReturnScale
from pronk.learner.algorithms.sac_needs import SacNeeds, could_use_sac
from pronk.policy import Policy
from torch.distributions import Categorical, Normal, kl_divergence
from torch.testing import assert_close

SAC = dict(algo="sac", critic="separate", hidden=(32,), minibatch_steps=32)
NUMBERS = SAC | dict(distribution="squashed")
QUICK = dict(batch_steps=64, unroll_steps=16, envs=4, samples_per_step=8, learning_rate=1e-2)


def trained_a_little(env, **settings):
    """An algorithm whose critics, targets and policy all differ, and some transitions."""
    rig = Rig(env, samples_per_step=2, learning_rate=0.03, **settings)
    trainer = rig.trainer()
    for version in range(2):
        trainer.update(rig.batch(), version)
    sac = trainer.algorithm
    sac.scale.log_lag.fill_(math.log(0.8))
    return sac, sac.replay.draw(12, torch.Generator().manual_seed(0))


def naive_values(critics, inputs):
    """[2, N, options], from each critic alone."""
    found = []
    for twin in range(2):
        x = inputs
        for depth, (weight, bias) in enumerate(critics.layers()):
            if depth:
                x = x - x.mean(1, keepdim=True)
                x = x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt()
                x = x * x.sigmoid()
            x = x @ weight[twin] + bias[twin]
        centres = (torch.arange(BINS) + 0.5) / BINS * 2 * REACH - REACH
        mean, gains = x[:, :BINS].softmax(1) @ centres[:, None], x[:, BINS:] * 2 * REACH / BINS
        found.append(mean + gains - gains.mean(1, keepdim=True) if gains.numel() else mean)
    return torch.stack(found)


def seen_by(model, raw):
    arranged = model.arrange(raw)
    return torch.cat(model.floats(arranged), 1), model.act(arranged, torch.zeros(0))[0]


def test_the_target_and_the_policy_loss_for_numbers_are_their_definitions():
    sac, drawn = trained_a_little("Pendulum-v1", **NUMBERS)
    model, noise = sac.model, torch.randn(12, 1)

    def acting(raw):
        inputs, outputs = seen_by(model, raw)
        gaussian = model.distribution.continuous(outputs).base_dist
        unsquashed = gaussian.loc + gaussian.scale * noise
        log_probs = gaussian.log_prob(unsquashed) - (1 - unsquashed.tanh() ** 2).log()
        return inputs, outputs, torch.cat([inputs, unsquashed.tanh()], 1), log_probs[:, 0]

    least = naive_values(sac.target_critics, acting(drawn.next_observations)[2]).amin(0)[:, 0]
    wanted = drawn.returns / sac.scale.largest + drawn.discounts * 0.8 * least
    assert_close(sac.targets(drawn, noise), wanted)

    inputs, outputs, both, log_probs = acting(drawn.observations)
    wanted = log_probs - naive_values(sac.critics, both).amin(0)[:, 0] / sac.log_temperature.exp()
    found = sac.number_loss(outputs, noise, inputs).losses
    assert_close(found, wanted, atol=1e-3, rtol=1e-3)
    parameters = outputs, sac.critics.weight_0
    ours, to_critics = torch.autograd.grad(found.sum(), parameters, allow_unused=True)
    assert_close(ours, torch.autograd.grad(wanted.sum(), outputs)[0], atol=1e-3, rtol=1e-2)
    assert to_critics is None


def test_the_target_and_the_policy_loss_for_masked_choices_are_their_definitions():
    sac, drawn = trained_a_little("awkward_envs:MaskInInfo", **SAC)
    inputs, outputs = seen_by(sac.model, drawn.next_observations)
    values, targets = naive_values(sac.target_critics, inputs).mean(0), sac.targets(drawn, None)
    for i in drawn.next_mask_known.nonzero()[:, 0]:
        legal = drawn.next_masks[i].bool()
        value = 0.8 * outputs[i, legal].softmax(0) @ values[i, legal]
        assert_close(targets[i], drawn.returns[i] / sac.scale.largest + drawn.discounts[i] * value)

    inputs, outputs = seen_by(sac.model, drawn.observations)
    scores = naive_values(sac.critics, inputs).mean(0) / sac.log_temperature.exp()
    found = sac.choice_loss(outputs, drawn.masks, sac.critics(inputs))
    for i, legal in enumerate(drawn.masks.bool()):
        best, policy = (Categorical(logits=x[i, legal]) for x in (scores, outputs))
        assert_close(found.losses[i], kl_divergence(best, policy), atol=1e-4, rtol=1e-3)
        lack = 0.4 * math.log(3) - best.entropy()
        assert_close(found.lack_of_entropy[i], lack, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("options", [0, 3])
def test_the_critics_loss_and_its_gradient_are_their_definitions(options):
    critics, width = TwinCritics(1, (1,), options, norm=False), 2 * REACH / BINS
    outputs = torch.randn(2, 5, BINS + options, requires_grad=True)
    choices, targets = torch.randint(3, (5, 1)), torch.rand(5)
    losses, errors = critics.losses(outputs, choices, targets)
    for twin, i in np.ndindex(2, 5):
        logits, gains = outputs[twin, i].split([BINS, options])
        gain = (gains[choices[i, 0]] - gains.mean()) * width if options else torch.zeros(())
        error = targets[i] - gain - logits.softmax(0).detach() @ critics.centres
        wanted = -critics.histograms(targets[i] - gain.detach()) @ logits.log_softmax(0)
        wanted = wanted + bool(options) * (error / width) ** 2 / 2
        assert_close([losses[twin, i], errors[twin, i]], [wanted, error], atol=1e-4, rtol=1e-4)
        both = (
            torch.autograd.grad(x, outputs, retain_graph=True) for x in (losses[twin, i], wanted)
        )
        assert_close(*both, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("ratio", "rate"), [(64, 0.01), (1, 1 / 16)])
def test_a_shared_encoders_target_follows_faster_if_gradient_steps_are_rare(ratio, rate):
    rig = Rig("CartPole-v1", samples_per_step=ratio, **SAC | dict(critic="shared"))
    sac = rig.trainer().algorithm
    sac.take_in(rig.batch())
    pairs = (sac.target_encoder, sac.model.encoder), (sac.target_head, sac.model.policy_head)
    slow, fast = (
        [x for part in side for x in part.parameters()] for side in zip(*pairs, strict=True)
    )
    for tensor in slow:
        tensor.zero_()
    sac.step_on(next(sac.draws(torch.Generator())))
    assert_close(slow, [rate * x for x in fast])


def test_a_histogram_is_a_gaussians_mass_in_each_bin_and_keeps_its_mean():
    critics, targets = TwinCritics(1, (1,), 0, norm=False), torch.linspace(-1.3, 1.3, 57)
    found, below = critics.histograms(targets), Normal(targets[:, None], 1.5 * REACH / BINS).cdf
    assert_close(found, below(critics.edges[1:]) - below(critics.edges[:-1]))
    assert_close(found @ critics.centres, targets, atol=1e-4, rtol=0)
    assert_close(
        critics.histograms(torch.tensor([1e30])).sum(), torch.tensor(1.0), atol=1e-4, rtol=0
    )


def test_renormalising_the_critics_changes_their_weights_size_and_no_value():
    sac, _ = trained_a_little("Pendulum-v1", **NUMBERS)
    critics, inputs = sac.critics, torch.randn(5, 4)
    weights, values = critics.weight_0.clone(), critics.values(critics(inputs))
    squares = weights.square().sum((1, 2)) + critics.bias_0.square().sum((1, 2))
    assert squares.tolist() == pytest.approx([32, 32])
    for tensor in critics.layers()[0]:
        tensor.data[0] *= 3
    assert_close(critics.values(critics(inputs)), values, atol=1e-4, rtol=0)
    critics.renormalise()
    assert_close(critics.weight_0, weights)


def test_a_small_networks_steps_stay_on_one_thread(monkeypatch):
    monkeypatch.setattr("pronk.launch.monitoring.threads.usable_cores", lambda: 16)
    rig = Rig("Pendulum-v1", **NUMBERS)
    assert first_threads(rig.settings, rig.model, rig.device) == 1


def test_the_unit_is_the_largest_discounted_sum_until_it_is_restarted():
    scale, total, largest = ReturnScale(0.9), 0.0, 0.0
    for _ in range(4):
        rewards, ends = torch.randn(3, 7) + 1, torch.rand(3, 7) < 0.1
        scale.observe(rewards, ends, torch.tensor(False))
        for reward, end in zip(rewards.flatten().tolist(), ends.flatten(), strict=True):
            total = 0.9 * total + reward
            largest, total = max(largest, abs(total)), 0.0 if end else total
        assert scale.largest.item() == pytest.approx(largest, rel=1e-5)
    scale.observe(torch.full((1, 1), 0.25), torch.zeros(1, 1) > 0, torch.tensor(True))
    assert scale.largest == 0.25 and scale.log_lag == 0


def test_the_unit_recovers_from_a_glitch():
    rig = Rig("awkward_envs:Plain", samples_per_step=0.01, **SAC)
    trainer = rig.trainer()
    for version in range(16):
        batch = rig.batch()
        batch.rows.rewards[0, 0] += 1e9 * (version == 1)
        trainer.update(batch, version)
    assert trainer.algorithm.scale.largest < 10


@pytest.mark.parametrize(
    ("arguments", "horizon"),
    [
        (dict(), 2),
        (dict(numbers=True, pay=-1e-6), 2),
        pytest.param(dict(numbers=True, ends=True, pay=1e6), 1, marks=pytest.mark.slow),
    ],
)
def test_values_are_the_known_returns_in_the_rewards_units(arguments, horizon):
    settings = (NUMBERS if arguments.get("numbers") else SAC) | QUICK
    env = "known_values:Rooms"
    learner = in_one_process(env, env_kwargs=arguments, gamma=0.5, steps=2000, **settings)
    policy = Policy(learner.trainer.model)
    values = [policy.value(room) / arguments.get("pay", 1) for room in np.eye(3)]
    assert values == pytest.approx([0, horizon, 2 * horizon], abs=0.2)


def test_values_respect_masks_that_were_never_sent():
    learner = in_one_process("known_values:LockedDoor", gamma=0.5, steps=2000, **SAC | QUICK)
    policy = Policy(learner.trainer.model)
    model = learner.trainer.model
    opens = seen_by(model, [torch.zeros(1, dtype=torch.int64)])[1].softmax(1)[0, 0].item()
    first = opens / (1 - 0.5**2)
    assert opens > 0.8
    assert [policy.value(0), policy.value(1)] == pytest.approx([first, first / 2], abs=0.1)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MatrixAction", NUMBERS | dict(hidden=(64, 64))),
        pytest.param("MaskInInfo", SAC, marks=pytest.mark.slow),
        pytest.param("ImageAndVector", SAC | dict(critic="auto"), marks=pytest.mark.slow),
    ],
)
def test_it_learns(env, settings):
    quick = settings | QUICK | dict(learning_rate=3e-3, gamma=0.0)
    learner = in_one_process(f"awkward_envs:{env}", steps=2000, **quick)
    assert learner.progress.recent_return > 7


def test_the_critics_read_what_the_policy_may_not():
    settings = SAC | QUICK | dict(critic_only="secret", samples_per_step=4)
    learner = in_one_process("knowing_envs:Lottery", steps=2000, **settings)
    policy = Policy(learner.trainer.model)
    assert [policy.act({"sensor": x}, greedy=True) for x in (0, 1)] == [0, 1]
    learner.take_averages()
    learner.step()
    assert learner.take_averages()["explained_variance"] > 0.9


@pytest.mark.parametrize("critic", ["separate", "shared"])
def test_a_taught_policy_is_held_still_while_the_critics_learn(critic):
    settings = SAC | dict(critic=critic, init_from="earlier", samples_per_step=1)
    rig = Rig("awkward_envs:Plain", **settings)
    weights = [*rig.model.encoder.parameters(), rig.model.policy_head.weight]
    trainer, before = rig.trainer(), [x.clone() for x in weights]
    trainer.algorithm.steps_held.fill_(2)
    for version, still in enumerate([True, False]):
        trainer.update(rig.batch(), version)
        assert set(map(torch.equal, weights, before)) == {still}


@pytest.mark.parametrize("ratio", [0.33, 1.77])
def test_the_ratio_holds_when_it_is_no_whole_number_of_minibatches(ratio):
    rig = Rig("CartPole-v1", samples_per_step=ratio, **SAC)
    trainer = rig.trainer()
    for version in range(10):
        trainer.update(rig.batch(), version)
    assert trainer.state["n/policy_head.bias"] == int(ratio * 640 / 32)


@pytest.mark.parametrize(
    ("env", "asked", "said"),
    [
        ("HybridAction", {}, "neither one choice nor only numbers"),
        ("MultiDiscreteAction", {}, "neither one choice nor only numbers"),
        ("UnboundedAction", {}, "lacks a bound"),
        ("Plain", dict(lstm=True), "memory is lstm"),
        ("Plain", dict(env=("a", "b")), "several tasks"),
        ("Plain", dict(self_play=True), "self_play"),
        ("Plain", dict(extra_loss="a:b"), "extra_loss"),
        ("ScalarAction", dict(critic="shared"), "critic is shared"),
        ("ScalarAction", dict(distribution="a:B"), "distribution is a:B"),
        ("Plain", dict(schedule="kl"), "no KL"),
        ("Plain", dict(replay_steps=9), "cannot hold one batch"),
    ],
)
def test_what_sac_cannot_do_is_refused_by_name(env, asked, said):
    spaces = Rig(f"awkward_envs:{env}").spaces
    settings = resolve(Config(**dict(env="any", algo="sac") | asked), "discrete")
    with pytest.raises(ConfigError, match=said):
        SacNeeds().suited(settings, spaces)
    assert could_use_sac(settings, spaces) == bool(
        asked.keys() & {"epochs", "replay", "schedule", "replay_steps"}
    )


@pytest.mark.parametrize(
    ("env", "asked"),
    [
        ("awkward_envs:ImageAndVector", SAC | dict(frame_stack=2)),
        ("awkward_envs:ImageAndVector", SAC | dict(network="own_networks:Joined")),
        ("awkward_envs:ImageAndVector", SAC | dict(critic="auto")),
        ("awkward_envs:TupleObservation", SAC),
        ("games:Crowd", NUMBERS),
        ("knowing_envs:Loudest", SAC),
        ("knowing_envs:Chores", SAC),
    ],
)
def test_every_network_is_trained_on_other_kinds_of_input(env, asked):
    learner = in_one_process(env, steps=512, samples_per_step=0.5, **asked)
    moments = {k: x for k, x in learner.trainer.state.items() if k.startswith("second/")}
    assert all(x.isfinite().all() and x.any() for x in moments.values())
