"""Reading a sequence of entities, whatever their order and number (Zaheer et al. 2017)."""

import torch
from torch import Tensor, nn

from ...protocol.spaces.entities import columns
from ...protocol.spaces.space import Space
from .inputs import LeafInput
from .reader import may_look

_WIDTH = 64
HALF_FULL = 4  # The count enters as n / (n + 4), which stays below 1 for crowds never seen.


class EntityInput(LeafInput):
    """Gives floats [N, entities, numbers + 1]. The last is 1 for an entity, and padding is all 0.

    All entities share their statistics, so that their order cannot matter.
    """

    def __init__(self, leaf: Space, *, normalise: bool) -> None:
        super().__init__(leaf, normalise=False, as_image=False)
        assert leaf.feature is not None
        self.parts = [
            LeafInput(part, normalise=normalise, as_image=False) for part in leaf.feature.leaves
        ]
        self.features = nn.ModuleList(self.parts)
        self._columns = columns(leaf.feature)
        self.numbers = sum(part.width for part in self.parts)
        self.shape = (leaf.shape[0], self.numbers + 1)
        self.width = leaf.shape[0] * (self.numbers + 1)

    @property
    def float_shape(self) -> tuple[int, ...]:
        return self.shape

    def arrange(self, raw: Tensor) -> Tensor:
        return raw.contiguous()

    def raw(self, arranged: Tensor) -> Tensor:
        return arranged

    def made_up(self, count: int, generator: torch.Generator) -> Tensor:
        return super().made_up(count, generator).index_fill_(2, torch.tensor(self.numbers), 1)

    def asleep(self) -> Tensor | bool:
        each = [torch.as_tensor(part.asleep()).cpu().expand(part.width) for part in self.parts]
        return torch.cat([*each, torch.tensor([False])])

    def observe(self, arranged: Tensor) -> None:
        if len(entities := arranged[arranged[..., -1] > 0]):
            for part, place in zip(self.parts, self._columns, strict=True):
                part.observe(entities[:, place])

    def forward(self, arranged: Tensor) -> Tensor:
        if not may_look(arranged):
            return self._floats(arranged)
        used = without_spare_rows(arranged)
        return nn.functional.pad(self._floats(used), (0, 0, 0, arranged.shape[1] - used.shape[1]))

    def _floats(self, arranged: Tensor) -> Tensor:
        rows = arranged.flatten(0, 1)
        present = (rows[:, -1:] > 0).float()
        parts = [part(rows[:, x]) for part, x in zip(self.parts, self._columns, strict=True)]
        floats = torch.cat([*parts, present], 1) * present
        return floats.reshape(arranged.shape[0], arranged.shape[1], self.numbers + 1)


class EntityEncoder(nn.Module):
    """One MLP reads each entity beside the `context`, which is the rest of the observation.

    The result is each feature's maximum and mean over the entities, and their number.
    """

    features = 2 * _WIDTH + 1

    def __init__(self, numbers: int, context: int) -> None:
        super().__init__()
        self.first = nn.Linear(numbers, _WIDTH)
        self.context = nn.Linear(context, _WIDTH, bias=False) if context else None
        self.second = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, entities: Tensor, context: Tensor | None) -> Tensor:
        entities = without_spare_rows(entities)
        present, hidden = entities[..., -1:], self.first(entities[..., :-1])
        if self.context is not None:
            hidden = hidden + self.context(context)[:, None]
        hidden, count = self.second(hidden.relu()).relu() * present, present.sum(1)
        mean = hidden.sum(1) / count.clamp(min=1)
        return torch.cat([hidden.amax(1), mean, count / (count + HALF_FULL)], 1)


def without_spare_rows(entities: Tensor) -> Tensor:
    """Padding follows the entities, so the rows that no observation uses are the last ones."""
    if not may_look(entities):
        return entities
    return entities[:, : max(1, int(entities[..., -1].any(0).sum()))]
