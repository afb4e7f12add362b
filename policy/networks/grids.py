"""Convolutions over a small grid, which keep track of where things are."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .inputs import SharedInput
from .reader import KEY_SIZE, Reader, modulated

_WIDTH, _DENSE = 16, 64
_IDS = 32  # Larger numbers in a cell are told apart only by their size.


class GridReader(Reader):
    """It gives a dense layer over all cells, and for each plane its strength and its centre.

    From the centres of two things, one layer can tell which way leads from one to the other.
    """

    places: Tensor
    offsets: Tensor

    def __init__(self, source: int, grid: SharedInput, context: int) -> None:
        super().__init__([source])
        self._sides, self._ids = grid.sides, grid.ids
        planes, cells = grid.numbers - grid.ids, grid.sides[0] * grid.sides[1]
        self.embedding = nn.Embedding(grid.ids * _IDS, _WIDTH) if grid.ids else None
        self.cells = nn.Linear(planes, _WIDTH) if grid.ids else None
        planes = _WIDTH if grid.ids else planes
        self.context = nn.Linear(context, 2 * _WIDTH, bias=False) if context else None
        self.convolution = nn.Conv2d(planes, _WIDTH, 3, padding=1)
        self.dense = nn.Linear(cells * _WIDTH, _DENSE)
        self.features = _DENSE + 3 * (planes + _WIDTH)
        lines = torch.cartesian_prod(*(torch.linspace(-2, 2, side) for side in grid.sides))
        self.register_buffer("places", nn.functional.pad(lines, (0, 1), value=1).T, False)
        self.register_buffer("offsets", _IDS * torch.arange(grid.ids), False)

    def add_keys(self, choices: tuple[int, ...]) -> None:
        self.choices, self.keys = choices, nn.Conv2d(_WIDTH, KEY_SIZE, 3, padding=1)

    def initialise(self) -> None:
        for layer in self.context, self.cells, self.keys if self.choices else None:
            if layer is not None:
                layer.weight.data *= 0.1
        if self.embedding is not None:
            self.embedding.weight.data *= 0.5 / self._ids**0.5

    def forward(
        self, inputs: Sequence[Tensor], context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        planes = inputs[0].unflatten(1, (self.places.shape[1], -1))
        gates = None if self.context is None else self.context(context)
        if self.embedding is not None and self.cells is not None:
            ids = planes[..., -self._ids :].long().clamp(-1, _IDS - 2) + 1 + self.offsets
            planes = self.cells(planes[..., : -self._ids]) + self.embedding(ids).sum(2)
            planes, gates = planes if gates is None else modulated(planes, gates), None
            planes = planes.relu()
        hidden = self._convolved(self.convolution, planes)
        hidden = (hidden if gates is None else modulated(hidden, gates)).relu()
        sums = torch.cat([self.places @ planes.relu(), self.places @ hidden], 2)
        centres, strengths = sums[:, :2] / (sums[:, 2:] + 1), (sums[:, 2] / 8).log1p()
        dense = self.dense(hidden.flatten(1)).relu_() * (2 / hidden.shape[1]) ** 0.5
        keys = self._convolved(self.keys, hidden) if self.choices else None
        return torch.cat([dense, centres.flatten(1), strengths / 2], 1), keys

    def _convolved(self, layer: nn.Module, cells: Tensor) -> Tensor:
        picture = cells.unflatten(1, self._sides).permute(0, 3, 1, 2)
        return layer(picture).permute(0, 2, 3, 1).flatten(1, 2)
