"""The policy's last layer, which may score options by their keys."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .reader import KEY_SIZE, Reader

_OF_A_GUESS = 0.25  # Beside keys, the plain logits move slowly, so that their noise does no harm.


class Head(nn.Linear):
    """A dense layer. For a choice among things, its last outputs are a query, and an option's logit
    is the product of that with the option's key. The keys come first among its inputs."""

    def __init__(
        self, features: int, counts: Sequence[int], others: int, readers: Sequence[Reader]
    ) -> None:
        """`others` is the number of outputs that follow the logits."""
        sure = {choice for x in readers if x.sure for choice in x.choices}
        sizes = [0 if choice in sure else count for choice, count in enumerate(counts)]
        self.plain = sum(sizes) + others
        super().__init__(features, self.plain + KEY_SIZE * sum(len(x.choices) for x in readers))
        self.outputs, self._counts = sum(counts) + others, counts
        ends = list(itertools.accumulate(sizes, initial=0))
        self.rows = [[*range(*pair)] for pair in itertools.pairwise(ends)]
        """For each choice, the rows of the weight that give its plain logits."""
        self.queries: list[list[int]] = [[] for _ in counts]
        self._sizes, self._picks = [*sizes, others], [x.choices for x in readers if x.choices]
        self.slots = [max(counts[i] for i in choices) for choices in self._picks]
        self.key_numbers = KEY_SIZE * sum(self.slots)
        for number, choice in enumerate(itertools.chain(*self._picks)):
            self.queries[choice] += [self.plain + KEY_SIZE * number + i for i in range(KEY_SIZE)]

    def forward(self, input: Tensor) -> Tensor:
        if not self._picks:
            return super().forward(input)
        outputs = super().forward(input[..., self.key_numbers :])
        parts = list(outputs[..., : self.plain].split(self._sizes, -1))
        queries = iter(outputs[..., self.plain :].split(KEY_SIZE, -1))
        keys = input[..., : self.key_numbers].unflatten(-1, (-1, KEY_SIZE)).split(self.slots, -2)
        for choice in {*itertools.chain(*self._picks)}:
            parts[choice] = _OF_A_GUESS * parts[choice]
        for own, choices in zip(keys, self._picks, strict=True):
            for choice in choices:
                scores = (own[..., : self._counts[choice], :] * next(queries)[..., None, :]).sum(-1)
                parts[choice] = scores + parts[choice] if parts[choice].shape[-1] else scores
        return torch.cat(parts, -1)
