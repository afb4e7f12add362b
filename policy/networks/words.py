"""Reading ids, and texts in any script, by embeddings. No vocabulary is needed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...protocol.spaces.space import Space
from .reader import Reader, may_look

_WIDTH, _BUCKETS, _PRIME = 32, 1021, 2**31 - 1
_FIRST_OF_THREE_BYTES = 0xE0  # Scripts from here on may have no spaces between their words.


class IdReader(Reader):
    """An embedding for each value of a large Discrete, beside its size, since it may be a count."""

    table: Tensor

    def __init__(self, source: int, leaf: Space) -> None:
        super().__init__([source])
        counts = torch.tensor(leaf.counts)
        self.register_buffer("table", torch.stack([counts, counts.cumsum(0) - counts]), False)
        self.embedding = nn.Embedding(sum(leaf.counts), _WIDTH)
        self.features = leaf.size * (_WIDTH + 1)

    def initialise(self) -> None:
        self.embedding.weight.data.zero_()  # So a value that is rarely seen adds no noise.

    def forward(self, inputs: Sequence[Tensor], context: Tensor | None) -> tuple[Tensor, None]:
        (counts, firsts), ids = self.table, inputs[0].long()
        known = (ids >= 0) & (ids < counts)
        shares = ids.float() / counts  # torch 2.9 cannot export a division of integers.
        found = torch.cat([8 * self.embedding(ids * known + firsts), shares[..., None]], 2)
        return (found * known[..., None]).flatten(1), None


class TextReader(Reader):
    """Each word is hashed twice, so that two seldom get the same embedding. One layer reads it with
    its neighbours and its place in the text, and the result is pooled."""

    features = 2 * _WIDTH

    def __init__(self, source: int) -> None:
        super().__init__([source])
        self.embedding = nn.Embedding(_BUCKETS, _WIDTH)
        self.phrases = nn.Linear(2 * _WIDTH + 1, _WIDTH)

    def initialise(self) -> None:
        self.embedding.weight.data *= 0.5

    def forward(self, inputs: Sequence[Tensor], context: Tensor | None) -> tuple[Tensor, None]:
        hashes = word_hashes(inputs[0].long())
        present = (hashes > 0)[..., None].float()
        count = present.sum(1, keepdim=True).clamp(min=1)
        words = self.embedding(hashes % _BUCKETS) + self.embedding(hashes // _BUCKETS % _BUCKETS)
        words = words * present
        padded = nn.functional.pad(words, (0, 0, 1, 1))
        parts = padded[:, :-2], padded[:, 2:], 4 * present.cumsum(1) / count - 2
        phrases = (words + 0.3 * self.phrases(torch.cat(parts, 2))).relu() * present
        return torch.cat([phrases.max(1).values, (phrases / count).sum(1)], 1), None


def word_hashes(text: Tensor) -> Tensor:
    """[N, words] from bytes [N, length], with 0 for padding. A sign counts as a word."""
    if may_look(text):
        text = text[:, : int((text.any(0) * torch.arange(text.shape[1])).max()) + 1]
    text = text.clamp(0, 255)
    capitals, visible = (text >= ord("A")) & (text <= ord("Z")), text > ord(" ")
    small, digits = (text >= ord("a")) & (text <= ord("z")), (text >= ord("0")) & (text <= ord("9"))
    letters = (capitals | small | digits | (text > 127)).long()
    joins = letters * nn.functional.pad(letters, (1, 0))[:, :-1] * (text < _FIRST_OF_THREE_BYTES)
    # A word's hash is the sum of those of its bytes, each with the two before it.
    before = nn.functional.pad(text, (1, 0))[:, :-1] * joins
    triples = text + 256 * before + 65536 * nn.functional.pad(before, (1, 0))[:, :-1] * joins
    mixed = (triples * 48271 + 11) % _PRIME
    places = ((visible * (1 - joins)).cumsum(1) - 1).clamp(min=0)
    hashes = torch.zeros_like(text).scatter_add(1, places, (mixed * mixed % _PRIME + 1) * visible)
    return hashes[:, : int(places.max()) + 1] if may_look(text) else hashes
