"""From rows of received unrolls to one batch on the learner's device."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..protocol._unroll import FILLER, RESET, TRUNCATED, Arrays, UnrollLayout


@dataclass(eq=False)
class Rows:
    """Single-environment unrolls that one actor made with one version."""

    arrays: Arrays
    version: int
    host: str = ""
    info: dict[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.arrays["flags"])

    def split(self, count: int) -> tuple["Rows", "Rows"]:
        """The first `count` rows, which take the episodes and info with them, and the rest."""
        finals = np.count_nonzero(self.arrays["flags"][:count] & TRUNCATED)
        head, tail = {}, {}
        for name, array in self.arrays.items():
            at = (
                finals if name.startswith("finals") else len(array) if name == "episodes" else count
            )
            head[name], tail[name] = array[:at], array[at:]
        return Rows(head, self.version, self.host, self.info), Rows(tail, self.version, self.host)


@dataclass(frozen=True)
class Batch:
    tensors: dict[str, Tensor]
    """The layout's fields on the device, and `final_steps`: each TRUNCATED step's flat index."""
    steps: int
    lags: np.ndarray
    """One for each row."""
    episodes: np.ndarray
    infos: list[dict[str, float]]
    arrived: torch.cuda.Event | None = None
    """On a GPU, the tensors may be read only after this event."""


class Stager:
    """Fills two buffers in turn, so that one batch is copied while the other is trained on.

    Batch k + 2 overwrites batch k, so it must not be staged before k's update has finished.
    """

    def __init__(self, layout: UnrollLayout, rows: int, device: torch.device) -> None:
        self._layout, self._device = layout, device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._host = [
            {name: self._pinned(array) for name, array in layout.allocate(rows).items()}
            for _ in range(2)
        ]
        self._on_device = [{name: x.to(device) for name, x in slot.items()} for slot in self._host]

    def stage(self, parts: Sequence[Rows], index: int) -> Batch:
        """Make batch number `index`, which is trained on at that version."""
        host, tensors = self._host[index % 2], dict(self._on_device[index % 2])
        for name, buffer in host.items():
            if buffer.numel():
                np.concatenate([part.arrays[name] for part in parts], out=buffer.numpy())
        flags = host["flags"].numpy()
        sparse = {
            entry.name: np.concatenate([part.arrays[entry.name] for part in parts])
            for entry in self._layout.fields
            if entry.counted_by != "envs"
        }
        episodes = sparse.pop("episodes")
        sparse["final_steps"] = np.flatnonzero(flags & TRUNCATED)
        with (
            torch.cuda.stream(self._stream)
            if self._stream is not None
            else contextlib.nullcontext()
        ):
            for name, buffer in host.items():
                tensors[name].copy_(buffer, non_blocking=True)  # On a CPU the two are one.
            extra = {
                name: self._pinned(array).to(self._device, non_blocking=True)
                for name, array in sparse.items()
            }
        arrived = self._stream.record_event() if self._stream is not None else None
        lags = np.repeat([index - part.version for part in parts], [len(part) for part in parts])
        steps = flags.size - int(np.count_nonzero(flags & FILLER))
        infos = [part.info for part in parts if part.info]
        return Batch(tensors | extra, steps, lags, episodes, infos, arrived)  # pyright: ignore[reportArgumentType]

    def _pinned(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._stream is None else tensor.pin_memory()


def random_rows(layout: UnrollLayout, rows: int, seed: int = 0) -> Arrays:
    """Unrolls of noise. An update costs the same whatever the numbers are."""
    rng, arrays = np.random.default_rng(seed), layout.allocate(rows)
    for name, array in arrays.items():
        if name == "rewards" or (name.startswith("observations") and array.dtype.kind != "i"):
            array[:] = rng.integers(0, 256, array.shape, np.uint8)
    arrays["masks"][:], arrays["log_probs"][:] = 1, -1.0
    sparse = (entry for entry in layout.fields if entry.counted_by != "envs")
    return arrays | {entry.name: np.zeros((0, *entry.row), entry.dtype) for entry in sparse}


def stack_frames(frames: Tensor, flags: Tensor, depth: int) -> Tensor:
    """Rebuild the stacks [B, T + 1, depth, H, W] that the actor saw, laid out channels-last.

    frames: [B, T + depth, H, W], the first whole stack and then each step's newest frame.
    flags: [B, T]. After a RESET, the frames from before it are blank.
    """
    rows, length = len(flags), flags.shape[1] + 1
    steps = torch.arange(length, device=flags.device)
    fresh = torch.cat([flags.new_zeros(rows, 1), flags & RESET], 1) > 0
    age = steps - torch.where(fresh, steps, -depth).cummax(1).values
    visible = age[..., None] >= torch.arange(depth - 1, -1, -1, device=flags.device)
    if depth != 4:
        stacks = frames.unfold(1, depth, 1) * visible[:, :, None, None]
        return stacks.contiguous().permute(0, 1, 4, 2, 3)
    # Four bytes make an int32, and shifting those is several times faster than interleaving bytes.
    packed = torch.empty(rows, length, *frames.shape[2:], dtype=torch.int32, device=frames.device)
    keep = (visible.to(torch.uint8) * 255).view(torch.int32)[..., None]
    at_once = 1 if frames.device.type == "cpu" else rows  # A row fits in a CPU's cache.
    for out, part, mask in zip(*(x.split(at_once) for x in (packed, frames, keep)), strict=True):
        wide = part.int()
        pairs = torch.add(wide[:, :-1], wide[:, 1:], alpha=1 << 8)
        torch.add(pairs[:, :-2], pairs[:, 2:], alpha=1 << 16, out=out).bitwise_and_(mask)
    return packed[..., None].view(torch.uint8).permute(0, 1, 4, 2, 3)
