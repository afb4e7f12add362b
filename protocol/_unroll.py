"""The arrays of an unroll, and their encoding as frames.

Each array has one row for each environment, so a batch is a concatenation of rows. The exceptions
are the final observations (a row for each TRUNCATED step, in row-major order) and the episodes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import zstandard

from ._config import Config
from ._errors import ProtocolError
from ._messages import Unroll
from ._spaces import Spaces

TERMINATED = 1
"""No reward follows this step: the episode ended for good, or a life was lost."""
TRUNCATED = 2
"""A time limit cut the episode here, and its final observation is sent."""
RESET = 4
"""The next observation starts an episode."""
FILLER = 8
"""A vector environment spent this step on a reset. It is not trained on."""

LARGEST = 1e15
"""Numbers beyond this count as infinite, since their squares would soon overflow float32."""
_COMPRESS_FROM = 1024  # bytes in one observation

Arrays = dict[str, np.ndarray]


def is_sound(array: np.ndarray) -> bool:
    """Whether every number is finite and of a usable size."""
    return array.dtype.kind != "f" or not array.size or bool(np.abs(array).max() < LARGEST)


@dataclass(frozen=True)
class Field:
    name: str
    row: tuple[int, ...]
    dtype: np.dtype
    counted_by: str = "envs"
    """The field of the header that gives the number of rows."""
    compressed: bool = False


class UnrollLayout:
    """Which arrays an unroll has. Both sides derive it from the handshake."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.spaces, self.steps = spaces, config.unroll_steps
        steps, f32 = self.steps, np.dtype(np.float32)
        self.fields = [
            Field("flags", (steps,), np.dtype(np.uint8)),
            Field("rewards", (steps,), f32),
            Field("log_probs", (steps,), f32),
            Field("discrete", (steps, len(spaces.choice_counts)), np.dtype(np.int32)),
            Field("continuous", (steps, spaces.continuous_size), f32),
            Field("masks", (steps, sum(spaces.choice_counts) * spaces.masked), np.dtype(np.uint8)),
            Field("state", (2 * config.lstm_size * config.lstm,), f32),
            Field("episodes", (2,), np.dtype(np.float64), "episodes"),
        ]
        for index, leaf in enumerate(spaces.observation.leaves):
            dtype = leaf.stored_dtype
            packed = dtype == np.uint8 and leaf.size >= _COMPRESS_FROM
            row = (steps + 1, *leaf.shape)
            if spaces.stacked_frames:
                row = (steps + spaces.stacked_frames, *leaf.shape[1:])
            self.fields.append(Field(f"observations{index}", row, dtype, "envs", packed))
            self.fields.append(Field(f"finals{index}", leaf.shape, dtype, "finals", packed))
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        self._choices = np.array(spaces.choice_counts, np.uint32)

    def allocate(self, envs: int) -> Arrays:
        """Zeroed arrays for the fields that have a row for each environment."""
        return {
            field.name: np.zeros((envs, *field.row), field.dtype)
            for field in self.fields
            if field.counted_by == "envs"
        }

    def largest_frame(self, envs: int) -> int:
        """An upper bound on the bytes in any frame of an unroll of this many environments."""
        return max(
            math.prod(field.row) * field.dtype.itemsize * envs
            * (1 if field.counted_by == "envs" else self.steps)
            for field in self.fields
        ) * 129 // 128 + 1024  # fmt: skip

    def encode(self, arrays: Arrays) -> list[bytes]:
        """Frames that share no memory with the arrays, which may then be reused."""
        frames = []
        for field in self.fields:
            array = np.ascontiguousarray(arrays[field.name], field.dtype)
            packed = field.compressed and array.size
            frames.append(self._compressor.compress(array.data) if packed else array.tobytes())
        return frames

    def decode(self, header: Unroll, frames: Sequence[bytes | memoryview], envs: int) -> Arrays:
        """Check an unroll of at most `envs` environments, and return its arrays."""
        if len(frames) != len(self.fields):
            raise ProtocolError(f"an unroll has {len(frames)} arrays, not {len(self.fields)}")
        if not (
            0 <= header.envs <= envs
            and 0 <= header.finals <= header.envs * self.steps
            and 0 <= header.episodes <= envs * self.steps
            and header.invalid_steps >= 0
        ):
            raise ProtocolError("an unroll is larger than its credit")
        arrays = {
            field.name: self._read(field, getattr(header, field.counted_by), frame)
            for field, frame in zip(self.fields, frames, strict=True)
        }
        flags = arrays["flags"]
        if np.count_nonzero(flags & TRUNCATED) != header.finals:
            raise ProtocolError("an unroll's final observations do not match its flags")
        if (flags[flags & TRUNCATED > 0] != TRUNCATED | RESET).any():
            raise ProtocolError("an unroll has a truncated step that is not a reset")
        if (arrays["discrete"].astype(np.uint32) >= self._choices).any():
            raise ProtocolError("an unroll holds an action outside the action space")
        return arrays

    def _read(self, field: Field, rows: int, frame: bytes | memoryview) -> np.ndarray:
        size = rows * math.prod(field.row) * field.dtype.itemsize
        if field.compressed and size:
            try:
                # zstd ignores a cap when the frame declares its size, so check that first.
                if zstandard.frame_content_size(frame) == size:
                    frame = self._decompressor.decompress(frame, allow_extra_data=False)
                else:
                    frame = b""
            except zstandard.ZstdError as error:
                raise ProtocolError(f"{field.name} does not decompress: {error}") from None
        if len(frame) != size:
            raise ProtocolError(f"{field.name} does not have the agreed {size} bytes")
        array = np.frombuffer(frame, field.dtype).reshape(rows, *field.row)
        if not is_sound(array):
            raise ProtocolError(f"{field.name} holds a number that is not finite")
        return array
