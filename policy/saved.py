"""A trained policy, used one observation at a time."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..protocol.spaces.actions import ActionDecoder
from ..protocol.spaces.masks import flat_mask
from .checkpoint import Checkpoint, load_checkpoint
from .distribution import Sampler
from .model import Model


def restore_model(checkpoint: Checkpoint) -> Model:
    with torch.random.fork_rng(devices=[]):  # Loading should not disturb the caller's seed.
        model = Model(checkpoint.settings, checkpoint.spaces)
    model.load_state_dict(checkpoint.model)
    return model.requires_grad_(False)


class Policy:
    """Takes the environment's raw observations and answers in its own units. See `load_policy`."""

    def __init__(self, _model: Model, _seed: int | None = None) -> None:
        self._model = _model
        self._sampler = Sampler(_model.distribution)
        self._decoder = ActionDecoder(_model.spaces.action)
        self._rng = np.random.default_rng(_seed)
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self._state = torch.zeros(1, self._model.state_size)

    @torch.inference_mode()
    def act(self, observation: Any, *, mask: Any = None, greedy: bool = False) -> Any:
        """An action for `env.step`: sampled, or the most likely one. Advances the memory."""
        outputs, self._state = self._model.act(self._arranged(observation), self._state)
        if mask is not None:
            mask = flat_mask(mask, self._model.spaces)[None]
        noise = 0.0 if greedy else self._sampler.noise(self._rng, 1)
        return self._decoder.each(*self._sampler.choose(outputs.numpy(), mask, noise))[0]

    @torch.inference_mode()
    def value(self, observation: Any) -> float:
        """The discounted return expected from here. Call it before `act`; it changes no memory."""
        return float(self._model.value(self._arranged(observation), self._state))

    def _arranged(self, observation: Any) -> list[torch.Tensor]:
        space = self._model.spaces.observation
        leaves = []
        for leaf, part in zip(space.leaves, space.flatten(observation), strict=True):
            array = np.array(part, leaf.stored_dtype)
            if array.shape != leaf.shape:
                raise ValueError(
                    f"The observation has shape {array.shape}, but the policy was trained on "
                    f"{leaf}. Pass one observation, after the wrappers used in training."
                )
            leaves.append(torch.from_numpy(array[None]))
        return self._model.arrange(leaves)


def load_policy(run: str | Path, *, best: bool = False, seed: int | None = None) -> Policy:
    """Load a run folder's latest policy, its best one, or a checkpoint file.

    `seed` fixes the sampling of actions.
    """
    return Policy(restore_model(load_checkpoint(run, best=best)), seed)
