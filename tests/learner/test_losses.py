"""The assembled losses, from a batch to a gradient, against their definitions written out."""

import math

import pytest
import torch
from parts import Rig
from pronk.learner.algorithms.maths.vtrace import divergences
from pronk.learner.budget import Budget
from pronk.protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED
from torch.testing import assert_close

B, T, MEAN, STD = 3, 6, 0.7, 2.0


def naive_loss(settings, flags, rewards, log_mu, log_p, values, final_values, log_pi, entropy, v):
    """Every argument but the first is a tensor [B, T], and values is [B, T + 1]."""
    steps = [(b, t) for b in range(B) for t in range(T)]
    live = [(b, t) for b, t in steps if not flags[b][t] & FILLER]
    ratio = {(b, t): (log_p[b][t] - log_mu[b][t]).exp() for b, t in steps}

    def advantage(b, t):
        future = final_values[b][t] if flags[b][t] & TRUNCATED else values[b][t + 1]
        delta = (
            min(max(rewards[b][t], -1), 1)
            + settings.gamma * future * (not flags[b][t] & TERMINATED)
            - values[b][t]
        )
        if t == T - 1 or flags[b][t]:
            return delta
        carry = settings.gamma * settings.gae_lambda * min(1, ratio[b, t + 1])
        return delta + carry * advantage(b, t + 1)

    every = torch.stack([advantage(*step) for step in live])
    lag_kl = sum(r - 1 - r.log() for r in ratio.values()) / len(ratio)
    total = penalty = 0.0
    for b, t in live:
        if settings.algo == "ppo":
            a = (advantage(b, t) - every.mean()) / every.std(correction=0)
            r = (log_pi[b][t] - log_p[b][t]).exp()
            total -= min(4, ratio[b, t]) * min(r * a, min(max(r, 0.8), 1.2) * a)
        else:
            total -= min(1, ratio[b, t]) * advantage(b, t) / STD * log_pi[b][t]
        target = values[b][t] + min(1, ratio[b, t]) * advantage(b, t)
        total += settings.value_weight * (v[b][t] - (target - MEAN) / STD) ** 2
        total -= settings.entropy_weight * entropy[b][t]
        if settings.lag_penalty:
            x = min(3, log_pi[b][t] - log_mu[b][t])
            penalty += min(2, max(0, (lag_kl / 0.03 - 1) / 2)) * (math.e**x - 1 - x)
    return (total + penalty) / len(steps)


@pytest.mark.parametrize("lag", [0.05, 0.4, 1.5])
@pytest.mark.parametrize(
    ("asked", "autograd"),
    [({"lag_penalty": x}, y) for x in (False, True) for y in (False, True)]
    + [(dict(algo="a2c", gae_lambda=0.9), True)],
)
def test_an_update_descends_the_gradient_of_the_loss_as_defined(asked, autograd, lag):
    rig = Rig(
        "awkward_envs:Plain",
        B,
        T,
        entropy_weight=0.1,
        gamma=0.9,
        epochs=1,
        two_traces=False,
        clip_rewards=True,
        novelty_weight=0,
        **asked,
    )
    trainer, batch = rig.with_opinions().apart("cpu", autograd=autograd)[1], rig.batch()
    assert autograd or trainer.algorithm.towers
    algorithm, head = trainer.algorithm, trainer.model.value_head
    head.update, head.mean, head.std = lambda *_: None, torch.tensor(MEAN), torch.tensor(STD)
    flags = batch.rows.flags.zero_()
    flags[0, 2], flags[1, 1], flags[1, 4] = TERMINATED | RESET, TRUNCATED | RESET, TERMINATED
    flags[0, 3] = FILLER | TERMINATED | RESET
    unrolls = trainer.algorithm.prepare(batch, Budget(), torch.default_generator)
    rewards, final_values = unrolls.rewards.normal_(), unrolls.final_values.normal_()
    prediction = algorithm.predict(unrolls)
    log_p, values = prediction.log_probs, head.in_reward_units(prediction.critic_features)
    log_mu = unrolls.log_probs.copy_(log_p + lag * torch.randn(B, T))
    if rig.settings.algo == "ppo":  # Here pi differs from p.
        algorithm.predict = lambda _: prediction
        trainer.model.policy_head.bias.data.normal_(0, 0.4)
    now, found = trainer.algorithm.passes.minibatch(unrolls, torch.arange(B * T)), []
    outputs = (x.view(B, T) for x in (now.log_probs, now.entropies, now.normalised_values))
    given = (x.detach() for x in (flags, rewards, log_mu, log_p, values, final_values))
    weights = [x for x in trainer.model.parameters() if x.requires_grad and x.numel()]
    expected = torch.autograd.grad(naive_loss(rig.settings, *given, *outputs), weights)

    def step(loss):
        found.append(torch.autograd.grad(loss, weights))
        return torch.zeros(())

    def descend():
        found.append([x.grad.clone() for x in weights])
        return torch.zeros(())

    algorithm.optimiser.step, algorithm.optimiser.descend = step, descend
    algorithm.update(unrolls)
    assert_close(found, [expected], rtol=1e-3, atol=1e-5)


def test_the_divergences_average_to_the_kl():
    mu, pi = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.3, 0.3, 0.4])
    assert_close(mu @ divergences((pi / mu).log()), (mu * (mu / pi).log()).sum())
