"""Telling the user of rewards and observations that may be glitches."""

import logging
from collections.abc import Iterator

import numpy as np
import torch

from ..policy.model import Model
from ..policy.networks.entities import EntityInput
from ..policy.networks.inputs import LeafInput, SharedInput
from .trainer import Trainer

_MOST_NAMED = 5
log = logging.getLogger("pronk")


def _inputs(model: Model) -> Iterator[tuple[str, LeafInput]]:
    for path, source in zip(model.spaces.paths, model.leaves, strict=True):
        if isinstance(source, EntityInput) and source.leaf.feature:
            yield from zip(source.leaf.feature.paths(f"{path}[:]"), source.parts, strict=True)
        else:
            yield (f"{path}[:]", source.part) if isinstance(source, SharedInput) else (path, source)


class OutlierWarnings:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._named: set[str] = set()

    def warn(self) -> None:
        """Name the rewards, and each leaf's elements, the first time that they have one."""
        reward = float(self._trainer.algorithm.passes.reward_scale.worst_outlier.max())
        if reward and "reward" not in self._named:
            self._named.add("reward")
            log.warning(
                "A reward of size %.3g is an outlier, far beyond those before it. It is trained "
                "on whole, and may outweigh the others for a while. If it is a glitch, fix it.",
                reward,
            )
        model = self._trainer.model
        for path, source in _inputs(model):
            if path in self._named or source.normaliser is None:
                continue
            if not (worst := source.normaliser.worst_outlier.flatten().cpu()).any():
                continue
            self._named.add(path)
            shape = source.leaf.shape
            places = source.arrange(torch.arange(len(worst)).view(1, *shape)).flatten()[worst > 0]
            indices = [
                [int(i) for i in np.unravel_index(x, shape)] for x in places[:_MOST_NAMED].tolist()
            ]
            log.warning(
                "An outlier, up to %.3g away from the usual values, came in %s%s. Such values are "
                "kept out of the observation statistics unless they keep coming.",
                float(worst.max()),
                ", ".join(f"{path}{index or ''}" for index in indices),
                " and more" * (len(places) > _MOST_NAMED),
            )
