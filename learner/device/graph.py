"""Replaying the update as one CUDA graph."""

import gc
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...system.errors import RunError

Tensors = list[Tensor]
Update = Callable[[Tensors], Tensor]
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
"""Records a function's operations, perhaps running them. Returns what replays them."""

_CHECKS = 3  # A GPU's sums vary from run to run, so a sound graph may fail one check by chance.
WARM_UP_UPDATES = 1 + _CHECKS
_TOLERANCE = 0.25
_MOST_GRAPHS = 16
log = logging.getLogger("pronk")


def capture_cuda_graph(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    gc.collect()  # Collecting an old graph during a capture would invalidate the capture.
    stream, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(stream)
    try:
        with torch.cuda.stream(side):  # Tuning and lazy set-up may not run during a capture.
            function()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            output = function()
    finally:
        torch.cuda.set_stream(stream)  # A capture that fails leaves its own stream current.
        stream.wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Graphs:
    """A `GraphedUpdate` for each shape of the inputs. A policy's share of a batch takes a few."""

    def __init__(self, state: Sequence[Tensor], capture: Capture) -> None:
        self._state, self._capture = state, capture
        self.by_shape: dict[tuple[torch.Size, ...], GraphedUpdate] = {}

    @property
    def in_use(self) -> bool:
        return any(graph.in_use for graph in self.by_shape.values())

    def __call__(self, update: Update, inputs: Tensors) -> Tensor:
        shape = tuple(tensor.shape for tensor in inputs)
        if shape not in self.by_shape:
            if self.by_shape and not self._may_add(inputs[0].device):
                return update(inputs)
            self.by_shape[shape] = GraphedUpdate(self._state, self._capture)
        return self.by_shape[shape](update, inputs)

    def _may_add(self, device: torch.device) -> bool:
        """Each graph keeps memory of its own, so further ones leave half of the GPU's free."""
        if len(self.by_shape) >= _MOST_GRAPHS or any(x.given_up for x in self.by_shape.values()):
            return False
        free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (1, 1)
        return 2 * free > total


class GraphedUpdate:
    """Calls `update(inputs)`, which changes only `state`, through a captured graph.

    The graph is captured on the first batch. The next is run both ways from one starting point,
    and the plain way is kept unless the graph moves every tensor as the plain way does. The update
    comes with each call, because keeping it would tie its owner and the graph in a cycle.
    """

    def __init__(self, state: Sequence[Tensor], capture: Capture) -> None:
        self._state, self._capture = state, capture
        self._inputs: Tensors = []
        self._replay: Callable[[], Tensor] | None = None
        self._checks_left = _CHECKS
        self.in_use = self.given_up = False

    def __call__(self, update: Update, inputs: Tensors) -> Tensor:
        if self._replay and self.in_use:
            self._fill(inputs)
            return self._replay()
        if self.given_up:
            return self._plainly(update, inputs)
        before = self._snapshot()
        try:
            if self._inputs:
                return self._run_both_ways(update, inputs, before)
            self._capture_on(update, inputs, before)
            return update(inputs)
        except torch.OutOfMemoryError:  # The plain update needs memory beside the graph's own.
            self._give_up("the GPU has too little memory for one")
        gc.collect()
        torch.cuda.empty_cache()
        self._restore(before)
        return self._plainly(update, inputs)

    def _plainly(self, update: Update, inputs: Tensors) -> Tensor:
        try:
            return update(inputs)
        except torch.OutOfMemoryError:
            raise RunError(
                "The GPU ran out of memory, since torch does not free what a failed capture of a "
                "CUDA graph has taken. Lower minibatch_steps or batch_steps."
            ) from None

    def _capture_on(self, update: Update, inputs: Tensors, before: Tensors) -> None:
        self._inputs = fixed = [tensor.clone() for tensor in inputs]
        try:
            self._replay = self._capture(lambda: update(fixed))
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])
        self._restore(before)

    def _run_both_ways(self, update: Update, inputs: Tensors, before: Tensors) -> Tensor:
        """Judge the graph, and keep the plain update's result."""
        assert self._replay
        self._fill(inputs)
        graph_output, graph_state = self._replay().clone(), self._snapshot()
        self._restore(before)
        output = update(inputs)
        same_output = torch.allclose(graph_output, output, rtol=_TOLERANCE, atol=0.02)
        self.in_use = (
            same_output and disagreement(before, self._snapshot(), graph_state) <= _TOLERANCE
        )
        self._checks_left -= 1
        if not (self.in_use or self._checks_left):
            self._give_up("it gave other weights than the plain update")
        return output

    def _give_up(self, why: str) -> None:
        self._replay, self._inputs, self.given_up = None, [], True
        log.warning("The update runs without a CUDA graph: %s.", why.rstrip("."))

    def _fill(self, inputs: Tensors) -> None:
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)

    def _snapshot(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self._state]

    @torch.no_grad()
    def _restore(self, snapshot: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self._state, snapshot, strict=True):
            tensor.copy_(saved)


def disagreement(
    before: Sequence[Tensor], first: Sequence[Tensor], second: Sequence[Tensor]
) -> float:
    """How far two updates are apart, as a share of the first's step, in the worst tensor.

    It is infinite if either holds a number that is not finite.
    """
    shares = []
    for start, one, other in zip(before, first, second, strict=True):
        rounding = 1e-6 * one.double().norm() + 1e-30
        shares.append((other - one).double().norm() / ((one - start).double().norm() + rounding))
    return float(torch.stack(shares).nan_to_num(torch.inf, torch.inf).max())
