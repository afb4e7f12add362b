"""The two algorithms of a lesson: one copies the teacher, and one fits the values."""

import torch
from torch import Tensor

from ...learner.algorithms.base import Algorithm
from ...learner.algorithms.maths.vtrace import divergences
from ...learner.data.unrolls import Unrolls
from ...policy.distribution import ILLEGAL

_ANCHOR_WEIGHT = 10.0
_NEAR_A_BOUND = 0.99


class Cloning(Algorithm):
    """Raises the likelihood of the unrolls' actions, which are the teacher's.

    Noise is added to the actions, since a deterministic policy could not explore afterwards.
    """

    stray_share = 0.0
    """The share of choices that the policy is to make at random."""
    blur = 0.0
    """The standard deviation that it is to keep around the teacher's numbers, in half-ranges."""

    def update(self, unrolls: Unrolls) -> None:
        distribution, live = self.model.distribution, unrolls.live.flatten()
        taken = unrolls.flat_actions()
        for minibatch in self.minibatches(unrolls):
            masks, discrete, continuous = (x[minibatch.steps] for x in taken)
            outputs = minibatch.outputs
            fit = distribution.score(outputs, masks, discrete, self._blurred(continuous))[0]
            for options in distribution.by_band(outputs, masks):
                legal = options > ILLEGAL / 2
                even = (options.log_softmax(-1) * legal).sum(-1) / legal.sum(-1).clamp(min=1)
                fit = fit + self.stray_share * even.sum(-1) / len(distribution.counts)
            self.descend(-(fit * live[minibatch.steps]).mean())

    def _blurred(self, numbers: Tensor) -> Tensor:
        blurred = numbers + self.blur * torch.randn_like(numbers)
        unbounded = any(None in x.low + x.high for x in self.model.spaces.action.leaves)
        if unbounded or self.settings.distribution == "gaussian":
            return blurred
        return blurred.clamp(-_NEAR_A_BOUND, _NEAR_A_BOUND)  # It may have no density at a bound.


class ValueFitting(Algorithm):
    """Fits the values of the policy that acted, and holds that policy still meanwhile."""

    def update(self, unrolls: Unrolls) -> None:
        targets = self.estimate(unrolls, self.predict(unrolls)).value_targets.flatten()
        live, acted = unrolls.live.flatten(), unrolls.log_probs.flatten()
        for minibatch in self.minibatches(unrolls):
            steps = minibatch.steps
            errors = (minibatch.normalised_values - targets[steps]).square()
            drift = divergences((minibatch.log_probs - acted[steps]).clamp(max=3))
            self.descend(((errors + _ANCHOR_WEIGHT * drift) * live[steps]).mean())
