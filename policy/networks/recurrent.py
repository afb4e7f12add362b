"""Recurrent memories, over unrolls in which episodes end."""

from functools import partial

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ..memory import Memory

_SHUT = -1e4  # A gate with this input is exactly 0.


class Gated(Memory):
    """A memory that takes a whole unroll in one fused call, with blank steps for its resets."""

    most_resets: int | None = None
    """If set, no unroll has more resets, and the shapes do not depend on where episodes end."""

    def unroll(self, x: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        places, length = self._spaced(resets.long(), widest=1)
        outputs = self._run(x.flatten(0, 1), places, length, state)
        return outputs.index_select(0, places).unflatten(0, resets.shape)

    def at_finals(
        self, x: Tensor, state: Tensor, resets: Tensor, finals: Tensor, final_steps: Tensor
    ) -> Tensor:
        """Each final observation becomes a step of its own, before its episode's blank step."""
        gaps = resets.flatten().long().index_fill(0, final_steps, 2).view_as(resets)
        places, length = self._spaced(gaps, widest=2)
        after = places[final_steps] + len(x)
        steps = torch.cat([x.flatten(0, 1), finals])
        return self._run(steps, torch.cat([places, after]), length, state)[after]

    def _spaced(self, gaps: Tensor, widest: int) -> tuple[Tensor, int]:
        """Each step's flat place in a sequence [length, B] that has `gaps` [B, L] after its steps.

        Only a CPU finds the least length that will do, since reading it would stall a GPU.
        """
        (rows, steps), device = gaps.shape, gaps.device
        times = torch.arange(steps, device=device) + gaps.cumsum(1) - gaps
        if gaps.is_cpu and self.most_resets is None:
            length = int(times.max()) + 1
        else:
            length = steps + widest * min(steps - 1, self.most_resets or steps)
        return (times * rows + torch.arange(rows, device=device)[:, None]).flatten(), length

    def _run(self, steps: Tensor, places: Tensor, length: int, state: Tensor) -> Tensor:
        """The outputs [length * B, outputs] of one fused call, with `steps` at their `places`.

        Every other place is a blank step, in which one more input shuts all gates. That leaves a
        state of zeros, and so does a reset's work however many episodes end.
        """
        sequence = steps.new_zeros(length * len(state), steps.shape[1]).index_copy(0, places, steps)
        blank = steps.new_ones(len(sequence), 1).index_fill(0, places, 0)
        sequence = torch.cat([sequence, blank], 1).unflatten(0, (length, -1))
        return self._through(sequence, state).flatten(0, 1)

    def _through(self, sequence: Tensor, state: Tensor) -> Tensor:
        """The outputs for a sequence [length, B, inputs + 1], whose last input marks blanks."""
        raise NotImplementedError


def _one_layer(weights: list[Tensor]) -> tuple[list[Tensor], bool, int, float, bool, bool, bool]:
    """The further arguments of torch's fused calls, for one layer with biases."""
    if weights[0].is_cuda:  # cuDNN wants them in one block.
        block = torch.cat([x.flatten() for x in weights]).split([x.numel() for x in weights])
        weights = [piece.view_as(x) for piece, x in zip(block, weights, strict=True)]
    return weights, True, 1, 0.0, torch.is_grad_enabled(), False, False


class Lstm(Gated):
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

    def _through(self, sequence: Tensor, state: Tensor) -> Tensor:
        of_input, *others = self.lstm.parameters()
        weights = [nn.functional.pad(of_input, (0, 1), value=_SHUT), *others]
        first = [part.contiguous() for part in state[None].chunk(2, -1)]
        return torch.lstm(sequence, first, *_one_layer(weights))[0]


class Gru(Gated):
    """A gated recurrent unit (Cho et al. 2014, arXiv 1406.1078). Its state is its last output."""

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__(inputs, settings)
        self.state_size = size = self.outputs
        self.of_input, self.of_state = nn.Linear(inputs, 3 * size), nn.Linear(size, 3 * size)

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self._advance(self.of_input(x), self.of_state(state), state)
        return state, state

    def _advance(self, of_input: Tensor, of_state: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.outputs, self.outputs]
        gates, candidate = of_input.split(sizes, -1)
        own_gates, own_candidate = of_state.split(sizes, -1)
        reset, update = (gates + own_gates).sigmoid().chunk(2, -1)
        return torch.lerp(torch.addcmul(candidate, reset, own_candidate).tanh(), state, update)

    def _through(self, sequence: Tensor, state: Tensor) -> Tensor:
        """On a CPU, autograd through the fused call costs six times the call itself. So there
        the call only finds the states, and all steps are then differentiated at once."""
        bias, by_steps = self.of_input.bias, sequence.is_cpu and torch.is_grad_enabled()
        of_blank = nn.functional.pad(-bias[-self.outputs :], (2 * self.outputs, 0), value=_SHUT)
        weight = torch.cat([self.of_input.weight, of_blank[:, None]], 1)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not by_steps):
            weights = _one_layer([weight, self.of_state.weight, bias, self.of_state.bias])
            after = torch.gru(sequence, state[None].contiguous(), *weights)[0]
        if not by_steps:
            return after
        before = torch.cat([state[None], after[:-1]])
        parts = nn.functional.linear(sequence, weight, bias), self.of_state(before), before
        apart = [x.detach().requires_grad_(index > 0) for index, x in enumerate(parts)]
        slopes = torch.cat(torch.autograd.grad(self._advance(*apart).sum(), apart[1:]), -1)
        mixing = torch.cat([self.of_state.weight.detach(), torch.eye(self.outputs)])
        outputs = self._advance(*parts)
        if outputs.requires_grad:
            outputs.register_hook(partial(_back_in_time, slopes, mixing))
        return outputs


def _back_in_time(slopes: Tensor, mixing: Tensor, gradient: Tensor) -> Tensor:
    """Add to each step's `gradient` [L, B, size] what the later steps owe to its state.

    A number of a state depends on four others: three outputs of the state's linear layer, and its
    own earlier value. `slopes` [L, B, 4 * size] are by those, and `mixing` makes them from a state.
    """
    total, work = gradient.clone(), torch.empty_like(slopes[0])
    blocks, steps, spread = work.unflatten(1, (4, -1)), total.unbind(), total[:, :, None].unbind()
    for t, slope in reversed(list(enumerate(slopes.unflatten(2, (4, -1))))[1:]):
        torch.mul(slope, spread[t], out=blocks)
        steps[t - 1].addmm_(work, mixing)
    return total
