"""A trained policy, used one observation at a time."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..protocol.config.fields import BUILT_IN_NETWORKS
from ..protocol.errors import ConfigError
from ..protocol.spaces.actions import ActionDecoder
from ..protocol.spaces.masks import flat_mask
from ..protocol.system.trust import Trust
from .checkpoint import Checkpoint, load_checkpoint
from .distribution import Sampler
from .model import Model
from .size import model_size


def restore_model(checkpoint: Checkpoint) -> Model:
    settings, stored = checkpoint.settings, sum(x.numel() for x in checkpoint.model.values())
    own = settings.network not in BUILT_IN_NETWORKS
    size = model_size(settings, checkpoint.spaces)
    if not own and size.parameters > stored:
        raise ConfigError(
            "The checkpoint is damaged (it holds fewer weights than its settings need)."
        )
    with torch.random.fork_rng(devices=[]):  # Loading should not disturb the caller's seed.
        model = Model(settings, checkpoint.spaces)
    load_weights(model, checkpoint)
    return model.requires_grad_(False)


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    try:
        model.load_state_dict(checkpoint.model)
    except RuntimeError as error:
        raise ConfigError(
            f"The saved policy has another network: {str(error).splitlines()[1].strip()[:200]} "
            "Use the network, hidden and lstm settings that it was trained with."
        ) from None


def open_policy(run: str | Path, *, best: bool, allow: Iterable[str]) -> Checkpoint:
    """A stored policy whose network may be built."""
    checkpoint = load_checkpoint(run, best=best)
    Trust.of(run, allow).check_network(checkpoint.settings.network)
    return checkpoint


class Policy:
    """Takes the environment's raw observations and answers in its own units. See `load_policy`."""

    def __init__(self, _model: Model, _seed: int | None = None) -> None:
        self._model = _model
        self._sampler = Sampler(_model.distribution)
        self._decoder = ActionDecoder(_model.spaces.action)
        self._rng = np.random.default_rng(_seed)
        self._warned_of_mask = False
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self._state = torch.zeros(1, self._model.state_size)

    @torch.inference_mode()
    def act(self, observation: Any, *, mask: Any = None, greedy: bool = False) -> Any:
        """An action for `env.step`: sampled, or the most likely one. Advances the memory."""
        spaces, leaves = self._model.spaces, self._leaves(observation)
        outputs, self._state = self._model.act(self._arranged(leaves), self._state)
        if mask is not None:
            mask = flat_mask(mask, spaces)[None]
        elif spaces.mask_leaves:
            mask = spaces.observed_mask(leaves)
        elif spaces.masked and not self._warned_of_mask:
            self._warned_of_mask = True
            warnings.warn(
                "This policy was trained with action masks, and without one it may choose an "
                "illegal action. Pass mask= to act.",
                stacklevel=3,  # past torch's decorator
            )
        noise = 0.0 if greedy else self._sampler.noise(self._rng, 1)
        return self._decoder.each(*self._sampler.choose(outputs.numpy(), mask, noise))[0]

    @torch.inference_mode()
    def value(self, observation: Any) -> float:
        """The discounted return expected from here. Call it before `act`; it changes no memory."""
        return float(self._model.value(self._arranged(self._leaves(observation)), self._state))

    def _arranged(self, leaves: list[np.ndarray]) -> list[torch.Tensor]:
        return self._model.arrange([torch.from_numpy(leaf) for leaf in leaves])

    def _leaves(self, observation: Any) -> list[np.ndarray]:
        space = self._model.spaces.observation
        leaves = []
        for leaf, part in zip(space.leaves, space.flatten(observation), strict=True):
            array = np.array(part, leaf.stored_dtype)
            if array.shape != leaf.shape:
                raise ValueError(
                    f"The observation has shape {array.shape}, but the policy was trained on "
                    f"{leaf}. Pass one observation, after the wrappers used in training."
                )
            leaves.append(array[None])
        return leaves


def load_policy(
    run: str | Path, *, best: bool = False, seed: int | None = None, allow: Iterable[str] = ()
) -> Policy:
    """Load a run folder's latest policy, its best one, or a checkpoint file.

    `seed` fixes the sampling of actions. `allow` lists modules that the run may name for its
    network, beyond those that are trusted anyway.
    """
    return Policy(restore_model(open_policy(run, best=best, allow=allow)), seed)
