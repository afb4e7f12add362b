"""Running the pieces of an algorithm's update as compiled code, if there is any."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ..data.unrolls import Unrolls
from ..device.compiled import Compiled
from ..device.recording import Results
from ..optim.optimiser import Optimiser
from .statistics import Statistics


class Pieces:
    """A piece may call `descend` once. Besides its inputs, it may use only parameters and buffers.

    Compiled code runs no Python, so all that a piece logs is passed out among its results.
    """

    def __init__(self, compiled: Compiled, optimiser: Optimiser, statistics: Statistics) -> None:
        self._compiled, self._optimiser, self._statistics = compiled, optimiser, statistics

    def run(
        self, name: str, work: Callable[..., Any], unrolls: Unrolls, *tensors: Tensor
    ) -> list[Tensor]:
        """`work(unrolls, *tensors)`, which may return tensors."""
        if not self._compiled.active:
            return [*(work(unrolls, *tensors) or ())]
        count = len(tensors)
        return self.run_on_tensors(
            name,
            lambda x: work(unrolls.holding(x[count:]), *x[:count]),
            [*tensors, *unrolls.tensors()],
        )

    def run_on_tensors(
        self,
        name: str,
        work: Callable[[list[Tensor]], Sequence[Tensor] | None],
        inputs: list[Tensor],
    ) -> list[Tensor]:
        """`work(inputs)`, which may return tensors."""
        log, optimiser = self._statistics, self._optimiser

        def with_its_log(tensors: list[Tensor]) -> Results:
            counted, optimiser.counts_steps = optimiser.counts_steps, False
            try:
                with log.set_aside():
                    found: Results = {("result", i): x for i, x in enumerate(work(tensors) or ())}
                    found |= {("step", key): x for step in log.steps for key, x in step.items()}
                    return found | {("batch", key): x for key, x in log.batch.items()}
            finally:
                optimiser.counts_steps = counted

        kinds: dict[str, dict[Any, Tensor]] = {"result": {}, "step": {}, "batch": log.batch}
        for (kind, key), tensor in self._compiled(name, with_its_log, inputs).items():
            kinds[kind][key] = tensor
        if kinds["step"]:
            log.steps.append(kinds["step"])
            optimiser.count_step()
        return [*kinds["result"].values()]
