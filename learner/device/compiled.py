"""Running pieces of a CPU's update as compiled code, once that agrees with the uncompiled."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from torch import Tensor

from ...policy.model import Model
from ...policy.networks.recurrent import Lstm
from ...protocol.wire.unroll import RESET
from .graph import disagreement
from .recording import Recording, Results, Work, record

Runner = Callable[[list[Tensor]], list[Tensor]]

# Rounding may put a sample on the other side of a clip, so one check can fail by chance.
_CHECKS = 3
_TOLERANCE = 0.05
_TIMED_CALLS, _MOST_SLOWDOWN = 20, 1.2
_LEAST_SHARE = 0.1  # A kind of batch is compiled only if it makes up this share of the updates.
log = logging.getLogger("pronk")


class Kind(NamedTuple):
    """What differs between a policy's batches, and decides the shapes within its update."""

    rows: int | None = None
    most_resets: int | None = None


class Piece:
    """One piece of work at one set of shapes. It is recorded, then given a runner, then checked."""

    def __init__(self, name: str, kind: Kind, recording: Recording) -> None:
        self.name, self.kind, self.recording = name, kind, recording
        self.runner: Runner | None = None
        self.in_use = self.given_up = False
        self._checks_left, self._timed = _CHECKS, 0
        self._plain_seconds = self._seconds = math.inf

    def give_up(self, why: str, level: int = logging.WARNING) -> None:
        self.runner, self.in_use, self.given_up = None, False, True
        log.log(
            level,
            "A part of the update (%s) stays uncompiled, because %s.",
            self.name,
            why.rstrip("."),
        )

    def plainly(self, work: Work, inputs: list[Tensor]) -> Results:
        start, results = time.perf_counter(), work(inputs)
        self._plain_seconds = min(self._plain_seconds, time.perf_counter() - start)
        return results

    def run(self, inputs: Sequence[Tensor]) -> Results:
        assert self.runner
        start, recording = time.perf_counter(), self.recording
        outputs = self.runner([inputs[i].contiguous() for i in recording.read] + recording.held)
        # With many threads, a large network can be faster uncompiled.
        if self._timed < _TIMED_CALLS:
            self._timed += 1
            self._seconds = min(self._seconds, time.perf_counter() - start)
            if self._timed == _TIMED_CALLS and self._seconds > _MOST_SLOWDOWN * self._plain_seconds:
                self.give_up("that is faster here", logging.INFO)
        return dict(zip(recording.names, outputs, strict=True))

    def check(
        self, inputs: list[Tensor], again: Callable[[], tuple[Results, Recording]]
    ) -> Results:
        """Do the work compiled and uncompiled from one state, and keep the uncompiled results.

        `again` runs the uncompiled work and records it anew. That reveals any Python number or
        tensor which the first recording took for a constant, and which has changed since.
        """
        state = self.recording.written
        before, found = _copied(state), None
        try:
            found = self.run(inputs)
        except RuntimeError as error:
            self.give_up(f"its compiled code failed: {str(error).strip().splitlines()[0]:.300}")
        after = _copied(state)
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
        results, recording = again()
        if found is None:
            return results
        self._checks_left -= 1
        if not recording.matches(self.recording):
            self.give_up("it does not make the same operations each time")
        elif all(map(_close, found.values(), results.values())) and (
            not state or disagreement(before, state, after) <= _TOLERANCE
        ):
            self.in_use = True
        elif not self._checks_left:
            self.give_up("its compiled code gave other numbers")
        return results


class Compiled:
    """The pieces of one policy's update. Until it is made `active`, all work runs uncompiled."""

    def __init__(self, model: Model) -> None:
        self.active = False
        self.pieces: dict[Hashable, Piece] = {}
        self.updates = Counter[Kind]()
        """The number of updates of each kind since it became active."""
        self._memory, self._kind = model.memory, Kind()

    def begin(self, flags: Tensor | None) -> None:
        """Call before each update, with the flags [B, T] of the unrolls that its pieces read."""
        if not self.active:
            return
        self._kind = Kind() if flags is None else Kind(len(flags))
        if flags is not None and isinstance(self._memory, Lstm):
            # Each reset costs an LSTM one more step, so batches with few get code of their own.
            few, most = flags.shape[1] // 8 + 1, int((flags & RESET > 0).sum(1).max())
            self._kind = Kind(len(flags), few if most <= few else flags.shape[1])
        self.updates[self._kind] += 1

    def is_common(self, kind: Kind) -> bool:
        return self.updates[kind] > _LEAST_SHARE * self.updates.total() + 1

    def wants(self, name: str) -> bool:
        """Whether this update's work of that name would be recorded, checked or run compiled."""
        ours = [x for x in self.pieces.values() if (x.name, x.kind) == (name, self._kind)]
        return any(x.runner for x in ours) if ours else self.is_common(self._kind)

    def __call__(self, name: str, work: Work, inputs: list[Tensor]) -> Results:
        """`work(inputs)`. Any other tensor that it uses must stay in its place in memory."""
        key = name, self._kind, *(x.shape for x in inputs)
        if (piece := self.pieces.get(key)) is None:
            if not self.is_common(self._kind):
                return work(inputs)
            results, recording = self._recorded(work, inputs)
            self.pieces[key] = Piece(name, self._kind, recording)
            return results
        if piece.in_use:
            return piece.run(inputs)
        if piece.runner is None:
            return piece.plainly(work, inputs)
        return piece.check(inputs, lambda: self._recorded(work, inputs))

    def _recorded(self, work: Work, inputs: list[Tensor]) -> tuple[Results, Recording]:
        if not isinstance(self._memory, Lstm):
            return record(work, inputs)
        self._memory.most_resets = self._kind.most_resets
        try:
            return record(work, inputs)
        finally:
            self._memory.most_resets = None


def _copied(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x.clone() for x in tensors]


def _close(found: Tensor, expected: Tensor) -> bool:
    error, size = (found.double() - expected.double()).norm(), expected.double().norm()
    return bool(error <= _TOLERANCE * size + 1e-4 * math.sqrt(expected.numel()))
