"""Replaying the update as one CUDA graph."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
log = logging.getLogger("pronk")


class GraphedUpdate:
    """Calls `update(inputs)`, which changes only `state`, through a captured graph.

    The first call runs the update both ways from one starting point. If the graph cannot be
    captured, or moves the state differently, the plain way is kept.
    """

    def __init__(self, update: Callable[[Tensors], Tensor], state: Sequence[Tensor]) -> None:
        self._update, self._state = update, state
        self._tried = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Tensors) -> Tensor:
        if not self._tried:
            self._tried = True
            return self._capture(inputs)
        if self.graph is None:
            return self._update(inputs)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self.graph.replay()
        return self._output

    def _capture(self, inputs: Tensors) -> Tensor:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        before = self._snapshot()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # This also warms up what may not run during a capture.
            plain_output = self._update(self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        expected = self._snapshot()
        stream = torch.cuda.current_stream()
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._output = self._update(self._inputs)
            self._restore(before)
            graph.replay()
            if agree(before, expected, self._snapshot()):
                self.graph = graph
            else:
                log.warning("The update runs without a CUDA graph, which gave other weights.")
        except RuntimeError as error:
            torch.cuda.set_stream(stream)  # A capture that fails leaves its own stream current.
            log.warning("The update runs without a CUDA graph: %s", str(error).splitlines()[0])
        self._restore(expected)
        return plain_output

    def _snapshot(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self._state]

    @torch.no_grad()
    def _restore(self, snapshot: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self._state, snapshot, strict=True):
            tensor.copy_(saved)


def agree(before: Sequence[Tensor], first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether two updates moved the matrices alike. GPU sums vary a little from run to run."""
    triples = [(a, b, c) for a, b, c in zip(before, first, second, strict=True) if a.ndim > 1]
    moved = sum(float((b - a).float().square().sum()) for a, b, _ in triples)
    apart = sum(float((c - b).float().square().sum()) for _, b, c in triples)
    return apart <= 0.25 * moved
