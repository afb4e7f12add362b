"""Stacks of frames, of which each frame travels once."""

import torch
from torch import Tensor

from ...policy.networks.inputs import interleaved
from ...protocol.wire.unroll import RESET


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
    packed = torch.empty(rows, length, *frames.shape[2:], dtype=torch.int32, device=frames.device)
    keep = (visible.to(torch.uint8) * 255).view(torch.int32)[..., None]
    at_once = 1 if frames.device.type == "cpu" else rows  # A row fits in a CPU's cache.
    for out, part, mask in zip(*(x.split(at_once) for x in (packed, frames, keep)), strict=True):
        interleaved(part, out).bitwise_and_(mask)
    return packed[..., None].view(torch.uint8).permute(0, 1, 4, 2, 3)
