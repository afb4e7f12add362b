"""The seam for a part of the built-in encoder that suits one kind of structure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

KEY_SIZE = 8
"""How many numbers describe an option to the policy's head."""


class Reader(nn.Module):
    """Turns some of the encoder's inputs into `features` numbers for its MLP.

    One that the action may pick from also gives a key for each of its things.
    """

    features: int
    choices: tuple[int, ...] = ()
    """Those of the action that pick from it."""
    sure = False
    """Whether its keys alone decide those choices."""

    def __init__(self, sources: Sequence[int]) -> None:
        """`sources` are the places of its inputs among the encoder's."""
        super().__init__()
        self.sources = list(sources)

    def forward(
        self, inputs: Sequence[Tensor], context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Features [N, features] and keys [N, things, KEY_SIZE], from the floats of its sources.

        The `context` [N, C] is what the observation holds beside its structures.
        """
        raise NotImplementedError

    def initialise(self) -> None:
        """Adjust the first weights, once all layers have been made orthogonal."""


def modulated(hidden: Tensor, by: Tensor) -> Tensor:
    """`hidden` [N, things, W], scaled and shifted by [N, 2 * W] (FiLM; Perez et al. 2018)."""
    gains, shifts = by[:, None].chunk(2, -1)
    return torch.addcmul(shifts, hidden, 1 + gains)


def may_look(x: Tensor) -> bool:
    """Whether shapes may follow the content, which a GPU's graph or an export would freeze."""
    return x.is_cpu and not torch.compiler.is_exporting()
