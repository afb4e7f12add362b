"""From rows of received unrolls to one batch on the learner's device."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...config.resolved import Settings
from ...protocol.wire.messages import Unroll
from ...protocol.wire.unroll import FILLER, TRUNCATED, Rows, UnrollData, UnrollLayout


@dataclass(eq=False)
class Delivery:
    """Rows that one actor made with one version."""

    data: UnrollData
    version: int
    host: str = ""
    header: Unroll | None = None
    """The unroll's header, which holds what the environments reported."""

    def __len__(self) -> int:
        return len(self.data)

    def split(self, count: int) -> tuple["Delivery", "Delivery"]:
        """The first `count` rows, which take the episodes and the header along, and the rest."""
        head, tail = self.data.split(count)
        return dataclasses.replace(self, data=head), Delivery(tail, self.version, self.host)


@dataclass(frozen=True)
class Batch:
    """One policy's rows for one update. Several policies share the rows of `batch_steps`."""

    rows: Rows[Tensor]
    finals: list[Tensor]
    """For each leaf [M, *shape]: the final observations."""
    final_steps: Tensor
    """[M]: the flat index of each one's step."""
    task_steps: list[int]
    """How many of each task's steps are trained on, which filler is not."""
    lags: np.ndarray
    """[B]"""
    episodes: np.ndarray
    """The unrolls' tables of episodes, in the order of `headers`."""
    headers: list[Unroll]
    policy: int
    arrived: torch.cuda.Event | None = None
    """On a GPU, the tensors may be read only after this event."""
    settings: Settings | None = None
    """The run's settings with this batch's sizes, which follow the run's width."""

    @property
    def steps(self) -> int:
        return sum(self.task_steps)

    def reports(self) -> list[tuple[Unroll, np.ndarray]]:
        """Each unroll's header, with its table of episodes."""
        ends = itertools.accumulate(header.episodes for header in self.headers)
        return [
            (header, self.episodes[end - header.episodes : end])
            for header, end in zip(self.headers, ends, strict=True)
        ]


class Stager:
    """Fills two buffers in turn, so that one batch is copied while the other is trained on.

    Batch k + 2 overwrites batch k, so it must not be staged before k's update has finished.
    """

    def __init__(self, layout: UnrollLayout, rows: int, device: torch.device) -> None:
        self._device, self._layout = device, layout
        # torch hands out the streams of each priority from a pool of 32. Graphs are captured on
        # those of priority 0, and a copy on such a stream would spoil the capture.
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._host = [layout.allocate(rows).rows.map(self._pinned) for _ in range(2)]
        self._on_device = [slot.map(lambda x: x.to(device)) for slot in self._host]

    def stage(self, parts: Sequence[Delivery], index: int) -> Batch:
        """Make batch number `index`, which is trained on at that version."""
        host, rows = self._host[index % 2], self._on_device[index % 2]
        if (count := sum(map(len, parts))) < len(host.flags):
            host, rows = (slot.map(lambda x: x[:count]) for slot in (host, rows))
        for buffer, *pieces in zip(
            host.arrays(), *(x.data.rows.arrays() for x in parts), strict=True
        ):
            if buffer.numel():
                np.concatenate(pieces, out=buffer.numpy())
        flags, on_gpu = host.flags.numpy(), self._stream is not None
        finals = [
            np.concatenate(leaf) for leaf in zip(*(x.data.finals for x in parts), strict=True)
        ]
        with torch.cuda.stream(self._stream) if on_gpu else contextlib.nullcontext():
            for target, buffer in zip(rows.arrays(), host.arrays(), strict=True):
                target.copy_(buffer, non_blocking=True)  # On a CPU the two are one.
            final_steps, *final_leaves = (
                self._pinned(array).to(self._device, non_blocking=True)
                for array in (np.flatnonzero(flags & TRUNCATED), *finals)
            )
            arrived: Any = torch.cuda.current_stream().record_event() if on_gpu else None
        tasks, live = host.tasks.numpy().sum(1), np.count_nonzero(flags & FILLER == 0, 1)
        return Batch(
            rows,
            final_leaves,
            final_steps,
            task_steps=np.bincount(tasks, live, self._layout.tasks).astype(int).tolist(),
            lags=np.repeat([index - part.version for part in parts], [len(part) for part in parts]),
            episodes=np.concatenate([part.data.episodes for part in parts]),
            headers=[part.header for part in parts if part.header],
            policy=self._layout.policy,
            arrived=arrived,
        )

    def _pinned(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._stream is None else tensor.pin_memory()


def task_members(tasks: Tensor, count: int) -> Tensor:
    """[count, B, 1], true where a row is of that task, from the rows' tasks [B, 1]."""
    return tasks == torch.arange(count, device=tasks.device)[:, None, None]


def random_unroll(layout: UnrollLayout, rows: int) -> UnrollData:
    """An unroll of random numbers. An update costs the same whatever the numbers are."""
    rng, data = np.random.default_rng(0), layout.allocate(rows)
    for array in data.rows.rewards, *data.rows.observations:
        if array.dtype.kind != "i":
            array[:] = rng.integers(0, 256, array.shape, np.uint8)
    data.rows.tasks[:] = np.arange(rows)[:, None] % layout.tasks
    data.rows.masks[:], data.rows.log_probs[:] = 1, -1.0
    return data
