"""What a policy's memory must offer. docs/parts.md is the guide."""

import torch
from torch import Tensor, nn

from ..config.resolved import Settings


class Memory(nn.Module):
    """The base of a recurrent memory. A subclass sets `state_size` and writes `step`.

    A memory lies between the encoder and the heads, which read both its output and its input. An
    episode starts with a state of zeros. A subclass's constructor takes `inputs`, the encoder's
    width, and `settings`, the run's settings, and passes both on.
    """

    state_size: int
    """How many numbers it keeps for each environment. This may not depend on `inputs`."""

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__()
        self.outputs = settings.lstm_size
        """The width of its output, which is `lstm_size` unless a subclass sets another."""

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output [N, outputs] and the next state, from `x` [N, inputs] and `state`.

        Both states are [N, state_size].
        """
        raise NotImplementedError

    def unroll(self, x: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        """The outputs [B, L, outputs] for `x` [B, L, inputs], which is B unrolls of L steps.

        `state` [B, state_size] is the one before the first step. `resets` [B, L] is true where the
        state is cleared after the step. This loops over `step`; override it only to give the same
        result faster.
        """
        outputs = []
        for now, reset in zip(x.unbind(1), resets.unbind(1), strict=True):
            output, state = self.step(now, state)
            outputs.append(output)
            state = state.masked_fill(reset[:, None], 0)
        return torch.stack(outputs, 1)

    def at_finals(
        self, x: Tensor, state: Tensor, resets: Tensor, finals: Tensor, final_steps: Tensor
    ) -> Tensor:
        """The outputs [M, outputs] for final observations [M, inputs]. The rest are `unroll`'s.

        Each is read straight after the step whose flat index is in final_steps [M], which is a
        reset and not the last step. So its unroll is run again, with the episode one step longer.
        """
        rows, times = final_steps // x.shape[1], final_steps % x.shape[1]
        each, longer, kept = torch.arange(len(rows), device=x.device), x[rows], resets[rows]
        longer[each, times + 1], kept[each, times] = finals, kept.new_zeros(())
        return self.unroll(longer, state[rows], kept)[each, times + 1]
