"""The arrays of an unroll, and their encoding as frames."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import zstandard

from ...config.resolved import Settings
from ...system.errors import ProtocolError
from ..spaces.spaces import Spaces
from .messages import LARGEST_INFO, Unroll

TERMINATED = 1
"""No reward follows this step: the episode ended for good, or a life was lost."""
TRUNCATED = 2
"""A time limit cut the episode here, and its final observation is sent."""
RESET = 4
"""The next observation starts an episode."""
FILLER = 8
"""A vector environment spent this step on a reset. It is not trained on."""

RETURN, LENGTH, LABEL, BEGAN, ENDED, INFO = range(6)
"""The columns of the table of episodes.

LABEL is the number of the task or role. BEGAN is the ticket of the unroll in which the episode
began, plus the share of that unroll that was over by then. ENDED is 1 after a termination,
TIMED_OUT, BROKE, or 0 for an episode that is still open. From INFO on come the last values of
the `log_info` keys, with NaN where there is none, and then the sum of each cost.
"""
TIMED_OUT = 2
BROKE = 3
"""The episode has ended, and one of its steps gave a NaN or an infinity."""
LONG_EPISODE_STEPS = 27_000
"""From this length on, every unroll lists an open episode with its return so far."""

FLOAT32_MAX = float(np.finfo(np.float32).max)
_COMPRESS_FROM = 1024  # bytes in one observation

Array = TypeVar("Array")
Other = TypeVar("Other")


class Rows(NamedTuple, Generic[Array]):
    """T steps of B environments, a row for each. A batch is a concatenation of rows."""

    flags: Array
    """[B, T]"""
    rewards: Array
    """[B, T], raw"""
    log_probs: Array
    """[B, T], under the policy that acted"""
    discrete: Array
    """[B, T, choices]"""
    continuous: Array
    """[B, T, numbers]"""
    masks: Array
    """[B, T, options]"""
    state: Array
    """[B, state_size]: the memory's state before the first step"""
    tasks: Array
    """[B, 1] with several tasks, and else [B, 0]"""
    measures: Array
    """[B, T, M]: each cost, the duration, and with `hindsight` the step's reward for the goal that
    each of the T steps achieved. A run has only those that it uses."""
    observations: Sequence[Array]
    """For each leaf [B, T + 1, *shape], or for a stack of k frames [B, T + k, height, width]"""

    @staticmethod
    def of(arrays: Iterable[Other]) -> "Rows[Other]":
        """The inverse of `arrays`."""
        listed, plain = list(arrays), len(Rows._fields) - 1
        return Rows._make([*listed[:plain], listed[plain:]])  # pyright: ignore[reportReturnType]

    def arrays(self) -> list[Array]:
        return [*self[:-1], *self.observations]

    def map(self, function: Callable[[Array], Other]) -> "Rows[Other]":
        return Rows.of(map(function, self.arrays()))


@dataclass(frozen=True)
class UnrollData:
    rows: Rows[np.ndarray]
    finals: Sequence[np.ndarray]
    """For each leaf [M, *shape]: the last observation of each TRUNCATED step, row by row."""
    episodes: np.ndarray
    """[E, INFO + keys]: a row for each episode that ended, and for each long one still open."""
    policy: int = 0

    def __len__(self) -> int:
        return len(self.rows.flags)

    def counts(self) -> tuple[int, int, int]:
        """The header's `envs`, `finals` and `episodes`."""
        return len(self), len(self.finals[0]), len(self.episodes)

    def split(self, count: int) -> tuple["UnrollData", "UnrollData"]:
        """The first `count` rows, which take the episodes along, and the rest."""
        cut = np.count_nonzero(self.rows.flags[:count] & TRUNCATED)
        head = self.rows.map(lambda x: x[:count]), [x[:cut] for x in self.finals], self.episodes
        tail = self.rows.map(lambda x: x[count:]), [x[cut:] for x in self.finals], self.episodes[:0]
        return UnrollData(*head, self.policy), UnrollData(*tail, self.policy)

    def in_pieces(self, steps: int) -> "UnrollData":
        """The same steps in rows of that length, or none if its rows cannot be cut so.

        Rows with a memory or a stack of frames keep their length, and never come here.
        """
        if (length := self.rows.flags.shape[1]) == steps:
            return self
        if length % steps:
            return self.split(0)[0]
        starts = np.arange(0, length, steps)[:, None]

        def cut(array: np.ndarray, more: int = 0) -> np.ndarray:
            pieces = array[:, starts + np.arange(steps + more)]
            return pieces.reshape(len(array) * len(starts), *pieces.shape[2:])

        rows, of_a_row = self.rows, ("state", "tasks")
        named = zip(Rows._fields, rows[:-1], strict=False)
        arrays = [x.repeat(len(starts), 0) if name in of_a_row else cut(x) for name, x in named]
        seen = [cut(leaf, 1) for leaf in rows.observations]
        return UnrollData(Rows.of([*arrays, *seen]), self.finals, self.episodes, self.policy)

    def arrays(self) -> list[np.ndarray]:
        """In their order on the wire."""
        leaves = zip(self.rows.observations, self.finals, strict=True)
        return [*self.rows[:-1], self.episodes, *itertools.chain(*leaves)]

    @staticmethod
    def of(arrays: Sequence[np.ndarray], policy: int = 0) -> "UnrollData":
        """The inverse of `arrays`."""
        plain = len(Rows._fields) - 1
        episodes, *leaves = arrays[plain:]
        return UnrollData(Rows.of([*arrays[:plain], *leaves[::2]]), leaves[1::2], episodes, policy)


def is_sound(array: np.ndarray) -> bool:
    """Whether every number is finite in float32."""
    return array.dtype.kind != "f" or not array.size or float(np.abs(array).max()) <= FLOAT32_MAX


def _is_sound_table(episodes: np.ndarray) -> bool:
    """Numbers from `info` may be missing, or beyond float32."""
    return is_sound(episodes[:, :INFO]) and not (np.abs(episodes[:, INFO:]) > LARGEST_INFO).any()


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

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        policy: int = 0,
        state_size: int = 0,
        steps: int = 0,
    ) -> None:
        self.with_steps = functools.partial(UnrollLayout, settings, spaces, policy, state_size)
        """The same layout for unrolls of another length."""
        self.tasks, self.policy = len(settings.tasks), policy
        self._labels = len(spaces.roles) or max(1, self.tasks)
        self.spaces = spaces = spaces.policies[policy]
        self.steps = steps or settings.unroll_steps
        steps, f32 = self.steps, np.dtype(np.float32)
        self.fields = [
            Field("flags", (steps,), np.dtype(np.uint8)),
            Field("rewards", (steps,), f32),
            Field("log_probs", (steps,), f32),
            Field("discrete", (steps, len(spaces.choice_counts)), np.dtype(np.int32)),
            Field("continuous", (steps, spaces.continuous_size), f32),
            Field("masks", (steps, sum(spaces.choice_counts) * spaces.masked), np.dtype(np.uint8)),
            Field("state", (state_size,), f32),
            Field("tasks", (int(self.tasks > 1),), np.dtype(np.int64)),
            Field("measures", (steps, settings.step_measures), f32),
            Field("episodes", (INFO + len(settings.info.columns),), np.dtype("f8"), "episodes"),
        ]
        for leaf, path in zip(spaces.leaves, spaces.paths, strict=True):
            dtype = leaf.stored_dtype
            # Entities are mostly padding.
            packed = bool(leaf.feature) or (dtype == np.uint8 and leaf.size >= _COMPRESS_FROM)
            row = (steps + 1, *leaf.shape)
            if spaces.stacked_frames:
                row = (steps + spaces.stacked_frames, *leaf.shape[1:])
            self.fields.append(Field(path, row, dtype, "envs", packed))
            self.fields.append(Field(f"the final {path}", leaf.shape, dtype, "finals", packed))
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        self._choices = np.array(spaces.choice_counts, np.uint32)

    def allocate(self, envs: int) -> UnrollData:
        """Zeroed rows, with no final observation and no episode."""
        shapes = ((envs * (field.counted_by == "envs"), *field.row) for field in self.fields)
        arrays = map(np.zeros, shapes, (field.dtype for field in self.fields))
        return UnrollData.of(list(arrays), self.policy)

    def largest_frame(self, envs: int) -> int:
        """An upper bound on the bytes in any frame of an unroll of this many environments."""
        return (
            max(
                math.prod(field.row)
                * field.dtype.itemsize
                * envs
                * (1 if field.counted_by == "envs" else self.steps)
                for field in self.fields
            )
            * 129
            // 128
            + 1024
        )

    def encode(self, data: UnrollData) -> list[bytes]:
        """Frames that share no memory with the arrays, which may then be reused."""
        frames = []
        for field, array in zip(self.fields, data.arrays(), strict=True):
            array = np.ascontiguousarray(array, field.dtype)
            packed = field.compressed and array.size
            frames.append(self._compressor.compress(array.data) if packed else array.tobytes())
        return frames

    def decode(self, header: Unroll, frames: Sequence[bytes | memoryview], envs: int) -> UnrollData:
        """Check an unroll of at most `envs` environments, and return its arrays."""
        if len(frames) != (expected := len(self.fields)):
            raise ProtocolError(f"an unroll has {len(frames)} arrays, not {expected}")
        if not (
            0 <= header.envs <= envs
            and 0 <= header.finals <= header.envs * self.steps
            and 0 <= header.episodes <= envs * self.steps
            and header.invalid_steps >= 0
        ):
            raise ProtocolError("an unroll is larger than its credit")
        data = UnrollData.of(
            [
                self._read(field, getattr(header, field.counted_by), frame)
                for field, frame in zip(self.fields, frames, strict=True)
            ],
            self.policy,
        )
        flags = data.rows.flags
        if np.count_nonzero(flags & TRUNCATED) != header.finals:
            raise ProtocolError("an unroll's final observations do not match its flags")
        if (flags[flags & TRUNCATED > 0] != TRUNCATED | RESET).any():
            raise ProtocolError("an unroll has a truncated step that is not a reset")
        if (data.rows.discrete.astype(np.uint32) >= self._choices).any():
            raise ProtocolError("an unroll holds an action outside the action space")
        for labels in data.rows.tasks, data.episodes[:, LABEL]:
            if not ((labels >= 0) & (labels < self._labels) & (labels % 1 == 0)).all():
                raise ProtocolError("an unroll names a task or a role that the run does not have")
        return data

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
        if not (_is_sound_table if field.counted_by == "episodes" else is_sound)(array):
            raise ProtocolError(f"{field.name} holds a number that is not finite")
        return array
