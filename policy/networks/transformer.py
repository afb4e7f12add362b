"""A memory that attends to the last steps of the episode."""

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ..memory import Memory

_HEADS, _PIECE_STEPS = 8, 16
# The position biases are scaled up by this. A head must favour one lag by several units, while a
# gradient step moves a weight by only about 0.001.
_LAG_GAIN = 30.0


class Transformer(Memory):
    """One transformer block (Vaswani et al. 2017, arXiv 1706.03762) over `memory_window` steps.

    As in Transformer-XL (Dai et al. 2019, arXiv 1901.02860), positions are relative, and steps
    from before the unroll come from the state, without gradients. That holds each step's embedding
    followed by a 1, so that the zeros of a new episode mark empty places.
    """

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__(inputs, settings)
        self.window, size = settings.memory_window, self.outputs
        self.state_size = self.window * (size + 1)
        self.embed = nn.Sequential(nn.Linear(inputs, size), nn.LayerNorm(size))
        # A head's key and value maps are folded into these two, so that a step costs little.
        self.queries, self.mix = nn.Linear(size, _HEADS * size), nn.Linear(_HEADS * size, size)
        self.lag_bias = nn.Parameter(torch.randn(_HEADS, self.window + 1) / _LAG_GAIN)
        self.feed = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size)
        )

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        now = self.embed(x)[:, None]
        past = state.reshape(-1, self.window, self.outputs + 1)
        steps = torch.cat([past, nn.functional.pad(now, (0, 1), value=1.0)], 1)
        visible = steps[:, None, :, -1] > 0
        output = self._attend(now, steps[..., :-1], self.lag_bias[None], visible)
        return output[:, 0], steps[:, 1:].flatten(1)

    def unroll(self, x: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        now, past = self.embed(x), state.reshape(-1, self.window, self.outputs + 1)
        episodes = resets.cumsum(1) - resets.long()
        all_episodes = torch.cat([past[..., -1].long() - 1, episodes], 1)  # -1 for an empty place
        steps = torch.cat([past[..., :-1], now], 1)
        # Each piece of the unroll becomes a row, and looks only at the steps that it can reach.
        rows, length = resets.shape
        piece = min(length, _PIECE_STEPS)
        places = torch.arange(piece + self.window, device=x.device)
        starts = torch.arange(0, length, piece, device=x.device)
        reach = (starts[:, None] + places).clamp(max=length + self.window - 1).flatten()
        steps, all_episodes = (
            whole.index_select(1, reach).reshape(-1, len(places), *whole.shape[2:])
            for whole in (steps, all_episodes)
        )
        lags = places - places[:piece, None]  # [L, W + L]: the place in each step's window
        within = (lags >= 0) & (lags <= self.window)
        visible = within & (all_episodes[:, self.window :, None] == all_episodes[:, None])
        bias = self.lag_bias.index_select(1, lags.clamp(0, self.window).flatten())
        bias = bias.unflatten(1, lags.shape).transpose(0, 1)
        outputs = self._attend(steps[:, self.window :], steps, bias, visible)
        return outputs.reshape(rows, -1, self.outputs)[:, :length]

    def _attend(self, now: Tensor, steps: Tensor, bias: Tensor, visible: Tensor) -> Tensor:
        """now: [B, L, size]. steps: [B, S, size]. bias: [L, heads, S]. visible: [B, L, S]."""
        length, size = now.shape[1:]
        queries = self.queries(now).reshape(-1, length * _HEADS, size) / size
        scores = (queries @ steps.transpose(1, 2)).reshape(-1, length, _HEADS, steps.shape[1])
        scores = scores + _LAG_GAIN * bias + torch.where(visible, 0.0, -1e9)[:, :, None]
        read = scores.softmax(-1).flatten(1, 2) @ steps
        hidden = now + self.mix(read.reshape(-1, length, _HEADS * size))
        return hidden + self.feed(hidden)
