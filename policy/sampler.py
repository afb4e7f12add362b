"""Drawing actions from the policy's outputs, with noise that is made beforehand."""

import numpy as np
import torch

from .distribution import ILLEGAL, Distribution, Gaussian
from .squashed import Squashed

_HOLDS = np.arange(1, 17)
_CHANCES = _HOLDS**-2.0 / (_HOLDS**-2.0).sum()


class Sampler:
    """Draws from a `Distribution`. Choices and Gaussians use NumPy, whose calls cost far less."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._logits = distribution.logits
        self._gaussian = distribution if type(distribution) is Gaussian else None
        self._squashed = distribution if type(distribution) is Squashed else None

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """What `choose` needs to make a sample from outputs [*shape, outputs]."""
        gumbel = rng.gumbel(size=(*shape, self._logits))
        if not (self._gaussian or self._squashed):  # The last column is a seed for torch.
            return np.concatenate([gumbel, rng.integers(2**52, size=(*shape, 1))], -1)
        std = self._gaussian.log_std.detach().exp().numpy() if self._gaussian else 1.0
        normal = rng.standard_normal((*shape, self._distribution.numbers))
        return np.concatenate([gumbel, normal * std], -1)

    def held(self, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`noise` [steps, N, columns], where that of the numbers is kept for some steps at a time.

        The lengths are those of εz-greedy (Dabney et al. 2020, arXiv 2006.01782).
        """
        steps, count, _ = noise.shape
        lengths, envs = rng.choice(_HOLDS, (steps, count), p=_CHANCES), np.arange(count)
        fresh = np.zeros((steps + 1, count), bool)
        fresh[lengths.cumsum(0).clip(max=steps), envs] = True
        drawn_at = np.maximum.accumulate(np.arange(steps)[:, None] * fresh[:-1])
        choices, numbers = np.split(noise, [self._logits], -1)
        return np.concatenate([choices, numbers[drawn_at, envs]], -1)

    def choose(
        self, outputs: np.ndarray, masks: np.ndarray | None, noise: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Discrete and continuous actions for outputs [N, outputs]. Noise 0 gives the mode."""
        noisy = outputs + noise if self._gaussian else self._by_torch(outputs, noise)
        logits = noisy[:, : self._logits]
        if masks is not None:
            logits = np.where(masks, logits, logits + ILLEGAL)
        if (choices := len(self._distribution.counts)) == 1:
            discrete = logits.argmax(-1, keepdims=True)
        else:
            discrete = np.empty((len(logits), choices), np.int64)
            for band in self._distribution.bands:  # Padding repeats an option, and so never wins.
                discrete[:, band.choices] = logits[:, band.columns].argmax(-1)
        return discrete, noisy[:, self._logits :].astype(np.float32)

    @torch.no_grad()
    def _by_torch(self, outputs: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        logits, rest = outputs[:, : self._logits], torch.from_numpy(outputs[:, self._logits :])
        if not isinstance(noise, np.ndarray):
            return np.hstack([logits.astype(float), self._distribution.greedy(rest).numpy()])
        if self._squashed:
            normal = torch.from_numpy(noise[:, self._logits :]).float()
            numbers = self._squashed.played_from_noise(rest, normal).numpy()
            return np.hstack([logits + noise[:, : self._logits], numbers])
        # The global generator is put back, since an environment or the caller may rely on it.
        state = torch.get_rng_state()
        try:
            torch.default_generator.manual_seed(int(noise[0, -1]))
            return np.hstack([logits + noise[:, :-1], self._distribution.sample(rest).numpy()])
        finally:
            torch.set_rng_state(state)
