"""The layout of each policy's unrolls, which depends on the size of its memory's state."""

import torch

from ..config.resolved import Settings
from ..protocol.spaces.space import Spaces
from ..protocol.wire.unroll import UnrollLayout
from .model import build_memory


def unroll_layouts(settings: Settings, spaces: Spaces) -> list[UnrollLayout]:
    size = state_size(settings)
    return [UnrollLayout(settings, spaces, policy, size) for policy in range(len(spaces.policies))]


def state_size(settings: Settings) -> int:
    with torch.device("meta"):
        return memory.state_size if (memory := build_memory(settings, 1)) else 0
