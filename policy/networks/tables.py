"""One network for every row of a table, so that their order and number do not matter."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .entities import HALF_FULL, EntityInput, without_spare_rows
from .graphs import MessagePassing
from .inputs import LeafInput, SharedInput
from .reader import KEY_SIZE, Reader, modulated

_WIDTH, _HEADS = 32, 2


class TableReader(Reader):
    """Each row is embedded, told of its neighbours and of the whole, and given a key."""

    features = 2 * _WIDTH

    def __init__(
        self, sources: Sequence[int], inputs: Sequence[LeafInput], context: int, *, attention: bool
    ) -> None:
        """`inputs` are the columns, and then any edges or pointers."""
        super().__init__(sources)
        edges = [x for x in inputs if isinstance(x, EntityInput) and x.leaf.reads == "edges"]
        columns = [x for x in inputs if isinstance(x, EntityInput | SharedInput) and x not in edges]
        self._columns = len(columns)
        self._rows = None if columns[0].leaf.feature else columns[0].leaf.shape[0]
        self._firsts = [-int(x.leaf.low[0] or 0) for x in inputs if x.leaf.kind == "discrete"]
        numbers = sum(x.numbers for x in columns) + len(self._firsts)
        self.first, self.second = nn.Linear(numbers, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.context = nn.Linear(context, 2 * _WIDTH, bias=False) if context else None
        self.graph = MessagePassing(_WIDTH, edges[0].numbers) if edges else None
        self.attention = _Attention() if attention else None
        whole = (2 + len(self._firsts)) * _WIDTH + 1
        self.whole = nn.Sequential(
            nn.Linear(whole, self.features), nn.LayerNorm(self.features), nn.ReLU()
        )

    def add_keys(self, choices: tuple[int, ...], *, sure: bool) -> None:
        self.choices, self.sure = choices, sure
        self.tell = nn.Linear(self.features, _WIDTH)
        self.third, self.keys = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, KEY_SIZE)

    def initialise(self) -> None:
        for layer in self.context, self.keys if self.choices else None:
            if layer is not None:
                layer.weight.data *= 0.1

    def forward(
        self, inputs: Sequence[Tensor], context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        present, pointed = None, []
        if (size := self._rows) is None:
            entities = without_spare_rows(inputs[0])
            rows, present = entities[..., :-1], entities[..., -1:]
        else:
            pointers = zip(inputs[self._columns :], self._firsts, strict=True)
            pointed = [x[:, first : first + size, None] for x, first in pointers]
            columns = [x.unflatten(1, (size, -1)) for x in inputs[: self._columns]]
            rows = torch.cat(columns + pointed, 2)
        hidden = self.first(rows)
        if self.context is not None:
            hidden = modulated(hidden, self.context(context))
        hidden = self.second(hidden.relu_())
        if self.graph is not None:
            hidden = self.graph(hidden, without_spare_rows(inputs[1]))
        if self.attention is not None:
            hidden = hidden + self.attention(hidden, present)
        marked = [(x.mT @ hidden)[:, 0] for x in pointed]
        whole = self.whole(torch.cat([*_pooled(hidden, present), *marked], 1))
        if not self.choices:
            return whole, None
        keys = self.keys(self.third((hidden + self.tell(whole)[:, None]).relu_()).relu_())
        return whole, keys if present is None else keys * present


def _pooled(hidden: Tensor, present: Tensor | None) -> list[Tensor]:
    """Each feature's maximum and mean over the rows, and their number."""
    if present is None:
        return [hidden.max(1).values, hidden.mean(1), torch.zeros_like(hidden[:, 0, :1])]
    count, largest = present.sum(1), (hidden + (present - 1) * 1e9).max(1).values
    mean = (present.mT @ hidden)[:, 0] / count.clamp(min=1)
    return [largest * count.sign(), mean, count / (count + HALF_FULL)]


class _Attention(nn.Module):
    """One layer of self-attention (Vaswani et al. 2017)."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.parts = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, hidden: Tensor, present: Tensor | None) -> Tensor:
        parts = self.parts(self.norm(hidden)).unflatten(2, (3, _HEADS, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind()
        scores = queries @ keys.mT * (_HEADS / _WIDTH) ** 0.5
        if present is not None:
            scores = scores + (present.mT[:, None] - 1) * 1e9
        return self.out((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
