"""Recurrent memories, over unrolls in which episodes end."""

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ..memory import Memory


class Lstm(Memory):
    """Its state is one tensor [N, 2 * size]: the hidden state, then the cell."""

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__(inputs, settings)
        self.lstm, self.state_size = nn.LSTM(inputs, self.outputs), 2 * self.outputs

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step for x [N, F]. Written out, which is faster at this size and exports cleanly."""
        hidden, cell = state.chunk(2, -1)
        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.parameters()
        gates = torch.addmm(input_bias + hidden_bias, x, input_weight.T) + hidden @ hidden_weight.T
        admit, keep, candidate, show = gates.chunk(4, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], -1)

    def unroll(self, x: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        no_steps = resets.new_zeros(0, dtype=torch.int64)
        return self.unroll_with_finals(x, state, resets, x.detach()[:0, 0], no_steps)[0]

    def unroll_with_finals(
        self, x: Tensor, state: Tensor, resets: Tensor, finals: Tensor, final_steps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Every stretch of one episode becomes a padded sequence of its own, so one fused call does
        the whole batch however many episodes end in it."""
        rows, length, _ = x.shape
        starts = resets.roll(1, 1)
        starts[:, 0] = True
        starts = starts.flatten()
        stretch = starts.cumsum(0) - 1
        first_steps = starts.nonzero().squeeze(1)
        place = torch.arange(rows * length, device=x.device) - first_steps[stretch]
        final_at = (place[final_steps] + 1, stretch[final_steps])
        longest = int(place.max()) + 1 + (len(finals) > 0)

        padded = x.new_zeros(longest, len(first_steps), x.shape[-1])
        padded[place, stretch] = x.flatten(0, 1)
        padded[final_at] = finals
        initial = state.new_zeros(len(first_steps), state.shape[-1])
        initial[stretch[::length]] = state
        hidden, cell = (part.contiguous() for part in initial[None].chunk(2, -1))
        outputs, _ = self.lstm(padded, (hidden, cell))
        return outputs[place, stretch].view(rows, length, -1), outputs[final_at]


class Gru(Memory):
    """A gated recurrent unit (Cho et al. 2014, arXiv 1406.1078). Its state is its last output."""

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__(inputs, settings)
        self.state_size = size = self.outputs
        self.of_input, self.of_state = nn.Linear(inputs, 3 * size), nn.Linear(size, 3 * size)

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self._advance(self.of_input(x), state)
        return state, state

    def unroll(self, x: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        outputs, kept = [], (~resets)[..., None].float()
        for gates, keep in zip(self.of_input(x).unbind(1), kept.unbind(1), strict=True):
            outputs.append(self._advance(gates, state))
            state = outputs[-1] * keep
        return torch.stack(outputs, 1)

    def _advance(self, of_input: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.outputs, self.outputs]
        gates, candidate = of_input.split(sizes, -1)
        own_gates, own_candidate = self.of_state(state).split(sizes, -1)
        reset, update = (gates + own_gates).sigmoid().chunk(2, -1)
        return torch.lerp(torch.addcmul(candidate, reset, own_candidate).tanh(), state, update)
