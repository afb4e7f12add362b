"""The assembled losses, from a batch to a number, against their definitions written out."""

import math
import statistics

import pytest
import torch
from parts import Rig
from pronk.learner.algorithms.maths.vtrace import divergences
from pronk.learner.budget import Budget
from pronk.protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED
from torch.testing import assert_close

B, T, MEAN, STD = 3, 6, 0.7, 2.0


def naive_loss(settings, flags, rewards, log_mu, log_p, values, final_values, log_pi, entropy, v):
    """Every argument but the first is a nested list [B][T]; values is [B][T + 1]."""
    steps = [(b, t) for b in range(B) for t in range(T)]
    live = [(b, t) for b, t in steps if not flags[b][t] & FILLER]
    ratio = {(b, t): math.exp(log_p[b][t] - log_mu[b][t]) for b, t in steps}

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

    every = [advantage(*step) for step in live]
    lag_kl = statistics.fmean(r - 1 - math.log(r) for r in ratio.values())
    total = 0.0
    for b, t in live:
        if settings.algo == "ppo":
            a = (advantage(b, t) - statistics.fmean(every)) / statistics.pstdev(every)
            r = math.exp(log_pi[b][t] - log_p[b][t])
            total -= min(4, ratio[b, t]) * min(r * a, min(max(r, 0.8), 1.2) * a)
        else:
            total -= min(1, ratio[b, t]) * advantage(b, t) / STD * log_pi[b][t]
        target = values[b][t] + min(1, ratio[b, t]) * advantage(b, t)
        total += settings.value_weight * (v[b][t] - (target - MEAN) / STD) ** 2
        total -= settings.entropy_weight * entropy[b][t]
        if settings.lag_penalty:
            x = min(3, log_pi[b][t] - log_mu[b][t])
            total += min(2, max(0, (lag_kl / 0.03 - 1) / 2)) * (math.exp(x) - 1 - x)
    return total / len(steps)


@pytest.mark.parametrize("lag", [0.05, 0.4, 1.5])
@pytest.mark.parametrize("asked", [{}, dict(lag_penalty=True), dict(algo="a2c", gae_lambda=0.9)])
def test_the_loss_equals_its_definition(asked, lag):
    rig = Rig(
        "awkward_envs:Plain",
        B,
        T,
        entropy_weight=0.1,
        gamma=0.9,
        epochs=1,
        two_traces=False,
        clip_rewards=True,
        **asked,
    )
    trainer, batch = rig.with_opinions().apart("cpu")[1], rig.batch()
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
    algorithm.descend = lambda loss, **_: found.append(loss.item())
    algorithm.update(unrolls)
    outputs = (x.view(B, T) for x in (now.log_probs, now.entropies, now.normalised_values))
    given = flags, rewards, log_mu, log_p, values, final_values, *outputs
    assert found == [
        pytest.approx(naive_loss(rig.settings, *(x.tolist() for x in given)), rel=1e-4)
    ]


def test_the_divergences_average_to_the_kl():
    mu, pi = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.3, 0.3, 0.4])
    assert_close(mu @ divergences((pi / mu).log()), (mu * (mu / pi).log()).sum())
