"""Advantages for reaching observations that are rare within their unroll and within their batch.

Following them raises the entropy of the observations (Hazan et al. 2019, arXiv 1812.02690). They
come from one batch alone, so there is nothing to store, and the run's critic never sees them.
"""

import dataclasses
import math

import torch
from torch import Tensor

from ....config.resolved import Settings
from ....policy.model import Model
from ....policy.networks.entities import EntityInput
from ....policy.networks.inputs import IdInput
from ...budget import Budget
from ...data.unrolls import Unrolls
from ..maths.vtrace import vtrace
from .standstill import Standstill

_DIMENSIONS, _WAVES = 32, 128
_BANDWIDTH = 0.1  # of the observations' total variance
_MOST_COMPARED, _CHUNK = 512, 1024
_OWN_WEIGHT = 0.5
_LAST_SHARE = 0.5  # of the budget, after which only a task without any reward gets a bonus
_GAMMA, _LAMBDA, _RIDGE = 0.97, 0.9, 1e-3


class Novelty:
    """It reads the policy's inputs, apart from entities, ids and texts, which have no distances."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self._weight, self._on_gpu, seed = (
            settings.novelty_weight,
            model.fixed_shapes,
            settings.seed,
        )
        own = len(model.spaces.observation.leaves)
        places = (x for x in model.spaces.policy_leaves if 0 <= x < own)
        leaves = ((x, model.leaves[x]) for x in places)
        self._leaves = {i: x for i, x in leaves if not isinstance(x, EntityInput | IdInput)}
        width = sum(leaf.width for leaf in self._leaves.values())
        generator, size = torch.Generator().manual_seed(seed), min(width, _DIMENSIONS)
        projection = torch.randn(width, size, generator=generator)
        frequencies = torch.randn(size, _WAVES, generator=generator)
        device = model.device
        self._projection = (projection if size < width else torch.eye(size)).to(device)
        self._frequencies = (frequencies * torch.linspace(0.5, 3, _WAVES)).to(device)
        self._phases = (math.tau * torch.rand(_WAVES, generator=generator)).to(device)
        self._standstill = Standstill(device, len(settings.tasks))
        self._rewarded = torch.zeros(len(settings.tasks), device=device)
        self.state = self._standstill.state | {"rewards/rewarded": self._rewarded}

    def restart(self) -> None:
        for tensor in self.state.values():
            tensor.zero_()

    @torch.no_grad()
    def added_to(self, unrolls: Unrolls, budget: Budget) -> Unrolls:
        """All of `novelty_weight` applies until a task's first reward, and then a falling share."""
        share = max(0.0, 1 - budget.explored / _LAST_SHARE)
        # A policy that has done its exploring in an earlier run is not drawn away by a quiet start.
        unrewarded = (1 - self._rewarded) * (budget.explored <= budget.done)
        shares = unrewarded.maximum(share * self._standstill.observe(unrolls))
        paid = (unrolls.rewards.abs() * unrolls.live_by_task()).amax((1, 2))
        self._rewarded.copy_(self._rewarded.maximum(paid.sign()))
        # On a GPU it costs less to compute the bonus than to ask whether it is needed.
        if not (self._on_gpu or shares.any()):
            return unrolls
        weights = self._weight * (shares if (tasks := unrolls.tasks()) is None else shares[tasks])
        return dataclasses.replace(unrolls, novelty=weights * self._advantages(unrolls))

    def _advantages(self, unrolls: Unrolls) -> Tensor:
        """[B, T], standardised. After a termination the bonus goes on in the next episode, so an
        agent gains by ending one only if it has nothing new left to see."""
        if not self._leaves:
            return torch.zeros_like(unrolls.rewards)
        points = self._points(unrolls)
        bonuses = rarities(points)[:, 1:]
        bonuses = bonuses - bonuses.mean()
        waves = 0.3 * (points @ self._frequencies + self._phases).cos()
        features = torch.cat([points, waves, torch.ones_like(waves[..., :1])], -1)
        values = fitted_values(features, bonuses, _GAMMA)
        found, _ = vtrace(
            rewards=bonuses,
            values=values[:, :-1],
            next_values=values[:, 1:],
            ends=unrolls.truncated,
            log_ratios=torch.zeros_like(bonuses),
            gamma=_GAMMA,
            gae_lambda=_LAMBDA,
        )
        return ((found - found.mean()) / (found.std(correction=0) + 1e-4)).nan_to_num(0, 0, 0)

    def _points(self, unrolls: Unrolls) -> Tensor:
        """[B, T + 1, D], centred, and with a total variance of 1."""
        leaves, found = self._leaves.values(), []
        chunks = (unrolls.rows.observations[x].split(_CHUNK) for x in self._leaves)
        for parts in zip(*chunks, strict=True):
            floats = [leaf(x).flatten(1) for leaf, x in zip(leaves, parts, strict=True)]
            found.append(torch.cat(floats, 1) @ self._projection)
        points = (points := torch.cat(found)) - points.mean(0)
        points = points / (points.square().sum(1).mean().sqrt() + 1e-4)
        return points.unflatten(0, (len(unrolls.rewards), -1))


def rarities(points: Tensor) -> Tensor:
    """[B, L], for points [B, L, D]: 1 / sqrt(count), summed for the batch and the point's unroll.

    The second term is what keeps an agent from standing still in a place that no other has found.
    """
    in_batch = _counts(points.flatten(0, 1)[None]).view(points.shape[:2])
    return in_batch.rsqrt() + _OWN_WEIGHT * _counts(points).rsqrt()


def _counts(points: Tensor) -> Tensor:
    """[B, L]: how many points of its row lie near each, by a Gaussian kernel."""
    stride = -(-points.shape[1] // _MOST_COMPARED)
    others = points[:, ::stride]
    squares = torch.baddbmm(others.square().sum(2)[:, None], points, others.mT, alpha=-2)
    squares += points.square().sum(2, keepdim=True)
    # The limit keeps subnormal numbers, which are slow, out of the sum.
    return 1 + stride * squares.div_(-_BANDWIDTH).clamp_(-20, 0).exp_().sum(2)


def fitted_values(features: Tensor, rewards: Tensor, gamma: float) -> Tensor:
    """[B, T + 1]: the values that are linear in `features` [B, T + 1, F], by least-squares temporal
    differences (Bradtke and Barto 1996). `rewards` are [B, T]."""
    now, then = features[:, :-1].flatten(0, 1), features[:, 1:].flatten(0, 1)
    system = now.T @ (now - gamma * then)
    system.diagonal().add_(_RIDGE * len(now))
    return features @ torch.linalg.solve_ex(system, now.T @ rewards.flatten()).result
