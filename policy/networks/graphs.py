"""Message passing between the nodes of graphs (Gilmer et al. 2017, arXiv 1704.01212)."""

import torch
from torch import Tensor, nn

_ROUNDS, _MESSAGE = 3, 16


class MessagePassing(nn.Module):
    """In each round, an edge makes a message from itself and its two ends. A node adds up those of
    its incoming edges and those of its outgoing ones apart, so it hears of both directions."""

    def __init__(self, width: int, edge_numbers: int) -> None:
        """The first two of an edge's numbers are the places of its ends."""
        super().__init__()
        self.edges = nn.Linear(edge_numbers - 2, _MESSAGE) if edge_numbers > 2 else None
        self.ends = nn.ModuleList(nn.Linear(width, 2 * _MESSAGE) for _ in range(_ROUNDS))
        self.updates = nn.ModuleList(nn.Linear(2 * _MESSAGE, width) for _ in range(_ROUNDS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(_ROUNDS))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """`nodes` are [N, nodes, width], and `edges` are as `EntityInput` gives them."""
        count, size, width = nodes.shape
        # Each node has two places in a flat table: one as a source, and one as a target.
        firsts = size * torch.arange(count, device=nodes.device)[:, None, None]
        links = 2 * (edges[..., :2].long().clamp(0, size - 1) + firsts).flatten(0, 1)
        sources, targets, edges = links[:, 0], links[:, 1] + 1, edges.flatten(0, 1)
        own = (edges[:, -1:] - 1) * 1e9  # This silences the padding.
        own = own if self.edges is None else own + self.edges(edges[:, 2:-1])
        hidden = nodes.reshape(-1, width)
        for ends, update, norm in zip(self.ends, self.updates, self.norms, strict=True):
            table = ends(hidden).reshape(-1, _MESSAGE)
            messages = (
                table.index_select(0, sources) + table.index_select(0, targets) + own
            ).relu_()
            sums = torch.zeros_like(table)
            for places in sources, targets:
                sums.index_add_(0, places, messages)
            hidden = norm(hidden + 0.25 * update(sums.reshape(-1, 2 * _MESSAGE)))
        return hidden.reshape(count, size, width)
