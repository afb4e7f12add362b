"""A long replay of whole unrolls, from which single transitions are drawn."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...config.resolved import Settings
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED, Rows
from ...system.errors import ConfigError
from ...system.machine import free_memory

MOST_STEPS_AHEAD = 8
_INDEX_BYTES = 12  # for each step: its age, and the number of its final observation
_SHARE_OF_A_GPU, _SHARE_OF_THE_HOST = 0.5, 0.8  # of the memory that is free


class Transitions(NamedTuple):
    """N steps. Each reaches one or more steps ahead, but never beyond its episode or its unroll."""

    returns: Tensor
    """[N]: the discounted sum of the rewards on the way, in the rewards' units."""
    discounts: Tensor
    """[N]: the weight of the next observation's value, which is 0 after a termination."""
    live: Tensor
    """[N]: 0 for a step that a vector environment spent on a reset, and else 1."""
    discrete: Tensor
    """[N, choices]: the index of each choice that was made, from 0, as int32."""
    continuous: Tensor
    """[N, numbers]: the numbers of the action, where -1 and 1 are the bounds."""
    masks: Tensor
    """[N, options]: 1 for each legal option. Without masks in the environment it is [N, 0]."""
    next_masks: Tensor
    """The same for the next observations, where `next_mask_known` is true."""
    next_mask_known: Tensor
    """[N]: false for a final observation and for an unroll's last one, which have no mask."""
    noise: Tensor
    """[N, noises]: standard normal numbers, which the run's seed fixes."""
    observations: Sequence[Tensor]
    """A list with a raw tensor [N, ...] for each leaf of the observation, even for a lone Box. Pass
    it to `OffPolicy.flat_inputs` or `OffPolicy.policy_outputs`."""
    next_observations: Sequence[Tensor]
    """The same for where each sample leads. After a time limit that is the final observation."""

    def tensors(self) -> list[Tensor]:
        return [*self[:-2], *self.observations, *self.next_observations]

    @staticmethod
    def of(tensors: Sequence[Tensor]) -> "Transitions":
        """The inverse of `tensors`."""
        plain = len(Transitions._fields) - 2
        middle = (plain + len(tensors)) // 2
        return Transitions._make([*tensors[:plain], tensors[plain:middle], tensors[middle:]])


def capacity_rows(settings: Settings) -> int:
    """No more than the run can fill, unless it starts with recordings."""
    budget = math.inf if str(settings.imitate).startswith("minari:") else settings.steps or math.inf
    steps = min(settings.replay_steps, budget + settings.batch_steps)
    return max(settings.batch_unrolls, int(steps) // settings.unroll_steps)


def replay_bytes(settings: Settings, spaces: Spaces) -> int:
    """When it is full, without the final observations."""
    kinds = (x for name, x in _row_kinds(settings, spaces).items() if "finals" not in name)
    row = sum(math.prod(shape) * dtype.itemsize for shape, dtype in kinds)
    return (row + _INDEX_BYTES * settings.unroll_steps) * capacity_rows(settings)


def _row_kinds(
    settings: Settings, spaces: Spaces
) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """The shape and the type of one row of each tensor that is kept."""
    length, counts = settings.unroll_steps, spaces.choice_counts
    kinds: dict[str, tuple[tuple[int, ...], torch.dtype]] = {
        "flags": ((length,), torch.uint8),
        "rewards": ((length,), torch.float32),
        "discrete": ((length, len(counts)), torch.int32),
        "continuous": ((length, spaces.continuous_size), torch.float32),
        "masks": ((length, sum(counts) * spaces.masked), torch.uint8),
    }
    if settings.step_measures:
        kinds["measures"] = (length, settings.step_measures), torch.float32
    for i, leaf in enumerate(spaces.leaves):
        depth, dtype = _stack_depth(settings, spaces, leaf), getattr(torch, leaf.stored_dtype.name)
        frames = (length + depth, *leaf.shape[1:]) if depth else (length + 1, *leaf.shape)
        kinds[f"frames/{i}"], kinds[f"finals/{i}"] = (frames, dtype), (tuple(leaf.shape), dtype)
    return kinds


def _stack_depth(settings: Settings, spaces: Spaces, leaf: Space) -> int:
    """The number of frames in an image that pronk has stacked, and else 0."""
    if spaces.stacked_frames or spaces.wrapped_ale_frames:
        return spaces.stacked_frames
    depth = 1 if settings.train_wrappers else settings.frame_stack  # They come after the stack.
    return depth if depth > 1 and leaf.image_axes and leaf.shape[0] == depth else 0


class LongReplay:
    """A ring of the latest rows. Adding and drawing never read a tensor's content.

    A row holds each frame of a stack once. Final observations are rare, so they have a ring of
    their own, which grows when it must.
    """

    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        self._settings, self._length = settings, settings.unroll_steps
        self.device = _home(replay_bytes(settings, spaces), device)
        self.capacity, self.rows_added = capacity_rows(settings), 0
        leaves = spaces.leaves
        self._depths = [_stack_depth(settings, spaces, leaf) for leaf in leaves]
        self._arrives_unstacked = bool(spaces.stacked_frames)
        self._row_kinds = _row_kinds(settings, spaces)
        self._rings: dict[str, Tensor] = {}
        self._finals: list[Tensor] = []
        self._finals_added = 0
        self._finals_before = np.zeros(self.capacity, np.int64)
        """For each row, how many final observations had come before its batch."""

    def __len__(self) -> int:
        return min(self.rows_added, self.capacity)

    def add(self, rows: Rows[Tensor], finals: Sequence[Tensor]) -> None:
        table = {name: getattr(rows, name) for name in self._row_kinds if "/" not in name}
        for i, (seen, depth) in enumerate(zip(rows.observations, self._depths, strict=True)):
            if depth and not self._arrives_unstacked:
                seen = torch.cat([seen[:, 0], seen[:, 1:, -1]], 1)
            table[f"frames/{i}"], table[f"finals/{i}"] = seen, finals[i]
        self.append(table)

    def fits(self, table: Mapping[str, Tensor]) -> bool:
        """Whether `append` can take a table that came from a file."""
        if {name: (x.shape[1:], x.dtype) for name, x in table.items()} != self._row_kinds:
            return False
        rows, cuts = len(table["flags"]), int((table["flags"] & TRUNCATED).count_nonzero())
        counts = (len(x) == (cuts if "finals" in name else rows) for name, x in table.items())
        return rows > 0 and all(counts)

    def append(self, table: Mapping[str, Tensor]) -> None:
        """Add rows in the form that `newest` gives."""
        rows = {name: x.to(self.device) for name, x in table.items()}
        finals = [rows.pop(f"finals/{i}") for i in range(len(self._depths))]
        flags = rows["flags"]
        cuts = (flags & TRUNCATED > 0).flatten().cumsum(0).view_as(flags)
        rows["final_numbers"] = cuts + (self._finals_added - 1)
        steps = torch.arange(self._length + 1, device=self.device)
        fresh = torch.cat([flags.new_zeros(len(flags), 1), flags & RESET], 1) > 0
        began = torch.where(fresh, steps, -max(self._depths)).cummax(1).values
        rows["ages"] = (steps - began).int()
        count = min(len(flags), self.capacity)
        self._finals_before[np.arange(self.rows_added, self.rows_added + count) % self.capacity] = (
            self._finals_added
        )
        self.rows_added += count
        for name, new in rows.items():
            if name not in self._rings:
                self._rings[name] = new.new_empty(self.capacity, *new.shape[1:])
            self._rings[name][self.latest(count)] = new[-count:]
        self._add_finals(finals)

    def latest(self, count: int, skipped: int = 0) -> Tensor:
        """The places of the newest rows but for the `skipped` last, oldest first."""
        end = self.rows_added - skipped
        return torch.arange(end - count, end, device=self.device) % self.capacity

    def course(self) -> tuple[Tensor, Tensor]:
        """The flags and the rewards of all rows, oldest first."""
        return self._rings["flags"][rows := self.latest(len(self))], self._rings["rewards"][rows]

    def newest(self, count: int, skipped: int = 0) -> dict[str, Tensor]:
        """Those rows and their final observations, on the CPU."""
        table = {name: x[self.latest(count, skipped)] for name, x in self._rings.items()}
        numbers, _ = table.pop("final_numbers")[table["flags"] & TRUNCATED > 0], table.pop("ages")
        table |= {f"finals/{i}": x[numbers % len(x)] for i, x in enumerate(self._finals)}
        return {name: x.cpu().contiguous() for name, x in table.items()}

    def draw(self, count: int, generator: torch.Generator) -> Transitions:
        return self.at(*self.places(count, generator))

    def places(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Steps drawn as `recency` says. Each reaches one step further with the chance
        `gae_lambda`, so on average its target is that of Peng's Q(λ) (Kozuno et al. 2021, arXiv
        2103.00107)."""
        shares = torch.rand(count, generator=generator, dtype=torch.float64)
        rows_back = (shares**self._settings.recency * len(self)).long()
        rows = (self.rows_added - 1 - rows_back) % self.capacity
        steps = torch.randint(self._length, (count,), generator=generator)
        chances = self._settings.gae_lambda ** torch.arange(MOST_STEPS_AHEAD)
        reach = (torch.rand(count, 1, generator=generator) < chances).sum(1)
        rows, steps, reach = (x.to(self.device, non_blocking=True) for x in (rows, steps, reach))
        return rows, steps, reach

    def at(
        self, rows: Tensor, steps: Tensor, reach: Tensor, course: Sequence[Tensor] = ()
    ) -> Transitions:
        """The transitions from these steps of these rows, each over at most `reach` steps.

        A `course` has flags and rewards for `_window`, to use in place of the rows' own.
        """
        settings, rings, length = self._settings, self._rings, self._length
        offsets = torch.arange(MOST_STEPS_AHEAD, device=self.device)
        ahead, window = steps[:, None] + offsets, self._window(rows, steps)
        flags, rewards = course or (rings["flags"][window], rings["rewards"][window])
        stops = (flags > 0).long()
        taken = (stops.cumsum(1) == stops) & (ahead < length) & (offsets < reach[:, None])
        rewards = rewards.clamp(-1, 1) if settings.clip_rewards else rewards
        count = taken.sum(1)
        last, following = steps + count - 1, steps + count
        ending = flags.gather(1, count[:, None] - 1)[:, 0]
        times = taken * (rings["measures"][..., 0][window] if settings.durations else 1.0)
        return Transitions(
            returns=(rewards * taken * settings.gamma ** (times.cumsum(1) - times)).sum(1),
            discounts=settings.gamma ** times.sum(1) * (ending & TERMINATED == 0),
            live=(flags[:, 0] & FILLER == 0).float(),
            discrete=rings["discrete"][rows, steps],
            continuous=rings["continuous"][rows, steps],
            masks=rings["masks"][rows, steps],
            next_masks=rings["masks"][rows, following.clamp(max=length - 1)],
            next_mask_known=(ending & TRUNCATED == 0) & (following < length),
            noise=rewards[:, :0],
            observations=self.observations(rows, steps),
            next_observations=self.after(rows, last),
        )

    def _window(self, rows: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The index [N, MOST_STEPS_AHEAD] of all that a transition from each step may reach."""
        ahead = steps[:, None] + torch.arange(MOST_STEPS_AHEAD, device=self.device)
        return rows[:, None], ahead.clamp_(max=self._length - 1)

    def after(self, rows: Tensor, steps: Tensor) -> list[Tensor]:
        """What those steps led to, which at a time limit is the final observation."""
        cut = self._rings["flags"][rows, steps] & TRUNCATED > 0
        numbers = self._rings["final_numbers"][rows, steps]
        # Selecting whole observations is several times faster than `torch.where` on their bytes.
        chosen = torch.arange(len(cut), device=self.device) + len(cut) * cut
        return [
            torch.cat([seen, finals.index_select(0, numbers % len(finals))]).index_select(0, chosen)
            for seen, finals in zip(self.observations(rows, steps + 1), self._finals, strict=True)
        ]

    def observations(self, rows: Tensor, steps: Tensor) -> list[Tensor]:
        """What the actor saw. Before an episode's start, ALE's stacks are blank, and Gymnasium's
        repeat the first frame."""
        found = []
        for i, depth in enumerate(self._depths):
            frames = self._rings[f"frames/{i}"]
            flat, first = frames.flatten(0, 1), rows * frames.shape[1] + steps
            if not depth:
                found.append(flat.index_select(0, first))
                continue
            back = torch.arange(depth - 1, -1, -1, device=self.device)
            ages = self._rings["ages"][rows, steps][:, None]
            places = first[:, None] + (depth - 1) - back.minimum(ages)
            stacks = flat.index_select(0, places.flatten()).unflatten(0, (-1, depth))
            if self._arrives_unstacked:
                stacks.mul_((back <= ages)[..., None, None])
            found.append(stacks)
        return found

    def _add_finals(self, finals: list[Tensor]) -> None:
        oldest = int(self._finals_before[(self.rows_added - len(self)) % self.capacity])
        start, self._finals_added = self._finals_added, self._finals_added + len(finals[0])
        needed = self._finals_added - oldest
        if not self._finals or needed > len(self._finals[0]):
            larger = [x.new_zeros(2 * needed + 1, *x.shape[1:]) for x in finals]
            kept = torch.arange(oldest, start, device=self.device)
            for new, old in zip(larger, self._finals, strict=False):
                new[kept % len(new)] = old[kept % len(old)]
            self._finals = larger
        numbers = torch.arange(start, self._finals_added, device=self.device)
        for ring, new in zip(self._finals, finals, strict=True):
            ring[numbers % len(ring)] = new


def _home(size: int, device: torch.device) -> torch.device:
    """The learner's device if the replay fits there beside the update, and else the CPU."""
    if device.type != "cuda":
        return device
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    if size <= _SHARE_OF_A_GPU * (torch.cuda.mem_get_info(device)[0] + cached):
        return device
    if size > _SHARE_OF_THE_HOST * free_memory():
        raise ConfigError(
            f"The replay would need {size / 1e9:,.1f} GB, which fits neither on the GPU nor in "
            "this machine's free memory. Lower replay_steps, or make the observation smaller."
        )
    return torch.device("cpu")
